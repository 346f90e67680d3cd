"""The columns in which published rows of repository tasks give away their tests or their solution."""

GIVEAWAYS = frozenset(
    {
        *("test_patch", "test_command", "test_cmds", "eval_script", "install_config"),
        *("FAIL_TO_PASS", "PASS_TO_PASS", "FAIL_TO_FAIL", "PASS_TO_FAIL", "fail_to_pass", "pass_to_pass"),
        *("hints_text", "all_hints_text", "pr_description", "pull_number", "commit_urls", "meta"),
        *("image_assets", "rebuild_cmds", "print_cmds"),
        # R2E-Gym's copies of SWE-bench add these.
        *("parsed_commit", "run_tests"),
        # This commit is often later than the fix.
        "environment_setup_commit",
    }
)
