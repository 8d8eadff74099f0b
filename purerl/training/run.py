"""The result of training."""

from typing import Any

import numpy as np
from jax import Array

from purerl.agents import Agent
from purerl.base.pytrees import Tree, is_traced, pytree, static
from purerl.envs import Env
from purerl.errors import UsageError
from purerl.training.divergence import Divergence, read_fault
from purerl.training.log import window_ends
from purerl.training.policy import Policy
from purerl.training.state import State


@pytree
class Run:
    """A trained agent and its metrics. Under `vmap`, every array gains the batch's axes."""

    state: State
    means: dict[str, Array]
    agent: Agent
    env: Env
    iterations: int = static()  # of the budget, done so far

    @property
    def steps(self) -> int:
        """The environment steps really taken. Past 2^31, read this integer outside jit."""
        return self.iterations * self.state.budget.steps_per_iteration

    @property
    def metrics(self) -> dict[str, Any]:
        """[log_points] means by name, and the "steps" at each window's end."""
        shape, budget = self.means["episode_return"].shape, self.state.budget
        # Worked out on the host, in float64, to stay exact where 32 bits would not.
        steps = window_ends(budget, shape[-1]) * float(budget.steps_per_iteration)
        return {"steps": np.broadcast_to(steps, shape), **self.means}

    @property
    def params(self) -> dict[str, Tree]:
        return self.state.params

    @property
    def diverged(self) -> Array:
        """Whether an observation, reward, loss, gradient or weight was ever not finite."""
        return self.state.diverged

    @property
    def divergence(self) -> Divergence | None:
        """When it diverged and in what, or None. It is for one run, outside jit."""
        if is_traced(fault := self.state.fault) or fault.ndim > 1:
            raise UsageError(
                "divergence is for one run, outside jit; use run.diverged, or take a run from a "
                "batch with jax.tree.map(lambda x: x[i], runs)"
            )
        return read_fault(fault, self.state.budget, self.means)

    @property
    def policy(self) -> Policy:
        return Policy.of(self.state, self.agent, self.env)

    def __repr__(self) -> str:
        text = f"{self.agent.name} on {self.env.name}, {self.steps:,} steps"
        returns = self.means["episode_return"]
        if is_traced(returns) or not isinstance(returns, Array | np.ndarray):
            return f"Run({text})"
        if returns.ndim > 1:
            text += f", batch of shape {returns.shape[:-1]}"
        seen = [
            x for x in np.asarray(returns).reshape(-1, returns.shape[-1]).T if np.isfinite(x).any()
        ]
        if seen:
            text += f", last return {np.nanmean(seen[-1]):.4g}"
        if diverged := int(np.sum(self.diverged)):
            text += f", {self.divergence}" if returns.ndim == 1 else f", {diverged} diverged"
        return f"Run({text})"
