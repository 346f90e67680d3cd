"""Run directories written by hand, from each task's rewards."""

import json

from mimoagent.analysis.report import report
from mimoagent.analysis.runs import open_runs
from mimoagent.store.result import Result, to_line
from mimoagent.trajectory.storage import to_json


def result(task, rollout=0, reward=1.0, **fields):
    """A reward of None is an error."""
    if reward is None:
        outcome = {"exit_status": "InfraError", "error": "InfraError: no", "error_cause": "start_failed"}
    else:
        status = "Idle - Pass" if reward >= 1 else "Idle - Fail"
        outcome = {"exit_status": status, "reward": reward, "passed": reward >= 1, "stop_reason": "finished"}
    unit = f"{task}/rollout_{rollout}"
    return Result(
        **{"instance_id": task, "rollout": rollout, "unit_id": unit, "directory": unit, **outcome, **fields}
    )


def results(rewards, **fields):
    return [
        result(task, number, reward, **fields)
        for task, group in rewards.items()
        for number, reward in enumerate(group)
    ]


def write_run(path, found, **manifest):
    path.mkdir(parents=True, exist_ok=True)
    (path / "results.jsonl").write_text("".join(f"{to_line(each)}\n" for each in found))
    if manifest:
        (path / "run.json").write_text(json.dumps({"format_version": 1, **manifest}))
    return path


def write_original_run(path):
    """A pass at 0.5, a fail, an endpoint's failure and a grader's, as the original saves them."""
    call = {"id": "c", "type": "function", "function": {"name": "agent", "arguments": '{"prompt": "Look."}'}}
    main = [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Seen. {'log_file': 'agent_msgs/explore_1.log'}"},
        {"role": "assistant", "content": "Fixed."},
    ]
    child = [{"role": "user", "content": "Look."}, {"role": "assistant", "content": "Seen."}]
    counts = {"api_calls": 3, "input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
    rollouts = {
        "good": ("Idle - Pass", 0.5),
        "bad": ("Idle - Fail", 0),
        "lost": ("ModelQueryError - Fail", 0),
        "broken": ("Idle - RewardError", 0),
    }
    for task, (status, reward) in rollouts.items():
        (path / task).mkdir(parents=True)
        info = {"exit_status": status, "reward": reward, "model_stats": counts, "test_output": "1 passed"}
        trajs = {"main": {"messages": main}, "explore_1": {"messages": child}}
        (path / task / f"{task}.traj.json").write_text(json.dumps({"info": info, "trajs": trajs}))
        (path / task / "reward_extra_info.json").write_text('{"model_patch": ""}')
        with (path / "results.jsonl").open("a") as file:
            print(
                json.dumps({"instance_id": task, "model_name_or_path": "m", "exit_status": status}), file=file
            )
    return path


def report_of(*paths, by=None):
    runs = open_runs(paths)
    for run in runs:
        run.refresh()
    return report(runs, by)


def stats(*paths, by=None):
    return json.loads(to_json(report_of(*paths, by=by).as_json()))
