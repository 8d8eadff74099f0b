"""Any environment, with endings and rewards that a check can set without compiling again."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.pytrees import Tree, as_real, select
from purerl.envs import Env, Outcome

EPISODE_STEPS = 5


class Controls(NamedTuple):
    terminates: Any = False  # the last step terminates, as well as reaching the limit
    alters_final_obs: Any = False
    reward_share: Any = 1.0  # of the environment's own reward
    reward_added: Any = 0.0


def probed(env: Env, **controls: Any) -> Env:
    """`env` with its spaces and dynamics, cut into episodes of `EPISODE_STEPS` steps."""
    task = dataclasses.replace(env.task, max_steps=EPISODE_STEPS)
    params = (env, jax.tree.map(as_real, Controls(**controls)))
    simulator: Any = _Probe(env.name)  # it is never wrapped
    return Env(params, task, simulator, False, report=env.report, varying=env.varying)


def altered(obs: Tree) -> Tree:
    """Another observation, which is valid also for labels and bits."""
    return jax.tree.map(lambda x: (x == 0).astype(x.dtype), obs)


@dataclass(frozen=True)
class _Probe:
    name: str
    truncates_only_at_limit: ClassVar[bool] = True

    def with_fields(self, env: Env, fields: Mapping[str, Any]) -> Env:
        return env.replace(params=(env.params[0].with_fields(fields), env.params[1]))

    def reset(self, key: Array, params: tuple[Env, Controls]) -> tuple[Tree, Tree]:
        obs, state = params[0].reset(key)
        return obs, (np.int32(0), state)

    def draw(self, key: Array, params: tuple[Env, Controls]) -> Tree:
        return params[0].draw(key)

    def step(self, draw: Tree, state: Tree, action: Tree, params: tuple[Env, Controls]) -> Outcome:
        (env, controls), (time, inner_state) = params, state
        inner = env.step_with(draw, inner_state, action)
        ended = time + 1 == EPISODE_STEPS
        return Outcome(
            obs=inner.obs,
            state=(jnp.where(ended, 0, time + 1), inner.state),
            reward=controls.reward_share * inner.reward + controls.reward_added,
            terminated=ended & (controls.terminates > 0),
            truncated=ended,
            final_obs=select(
                ended & (controls.alters_final_obs > 0), altered(inner.obs), inner.obs
            ),
            info=inner.info,
        )
