"""For `use_dataset_env: false`: the config's image as it is, with no set-up and no verifier."""

from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InputError
from mimoagent.grading.grade import Grade


class NoDataset(Dataset):
    needs_sandbox = False

    @property
    def has_verifier(self) -> bool:
        return False

    def sandbox(self) -> SandboxSpec:
        return SandboxSpec()

    async def setup(self, environment: Environment) -> None:
        pass

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        raise InputError("use_dataset_env is false, so there is nothing to grade by")
