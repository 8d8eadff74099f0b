"""The environments' side of a rollout, with their random bits drawn before its loop."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from purerl._speed.draws import Draws
from purerl._speed.writes import with_fused_writes
from purerl.base.pytrees import Tree
from purerl.base.swaps import in_place_of
from purerl.envs.env import Outcome, is_small
from purerl.envs.parallel import Parallel, side_by_side


@in_place_of(side_by_side)
def drawing_ahead(plain: Callable[..., Parallel], *args: Any) -> Parallel:
    envs = plain(*args)
    return _DrawingAhead(envs.env) if envs.params is None else envs


class _DrawingAhead(Parallel):
    def draw(self, keys: Array) -> Tree:
        env, actions = self.env, self.env.task.actions
        state = jax.eval_shape(env.reset, keys[0, 0])[1]
        self._finish: Callable[..., Outcome] | None = None
        if not is_small(state):  # a heavy step would gain little, and take long to trace again
            return super().draw(keys)
        drawn = _over_time_and_envs(with_fused_writes(env.draw))(keys)
        first = jax.tree.map(lambda x: x[0, 0], drawn)
        now = (state, jax.eval_shape(lambda: actions.to_env(actions.example())))
        draws = Draws(lambda drawn, now: env.step_with(drawn, *now), first, now)
        self._finish = with_fused_writes(draws.finish)
        return _over_time_and_envs(draws.draw)(drawn) if is_small(draws.at_most) else {}, drawn

    def step(self, drawn: Tree, states: Tree, actions: Tree) -> Outcome:
        if self._finish is None:
            return super().step(drawn, states, actions)
        return jax.vmap(self._finish)(*drawn, (states, actions))


def _over_time_and_envs(function: Callable[..., Tree]) -> Callable[..., Tree]:
    return jax.vmap(jax.vmap(function))
