"""The environments' side of a rollout, arranged to take few kernels."""

from collections.abc import Callable

import jax
from jax import Array

from purerl.backends import is_debugging
from purerl.envs.env import Env, Outcome, is_small
from purerl.pytrees import Tree
from purerl.rewriting import Draws, with_fused_writes


def draw_steps(
    env: Env, keys: Array, states: Tree
) -> tuple[Tree, Callable[[Tree, Tree, Tree], Outcome]]:
    """What can be drawn ahead from [time, env] `keys`, and a step that takes one entry of that."""
    state, actions = _one(states, axes=1), env.task.actions
    # A heavy step would gain little, and take long to trace again.
    if is_debugging() or not is_small(state):
        return jax.vmap(jax.vmap(env.draw))(keys), env.step_with

    drawn = jax.vmap(jax.vmap(with_fused_writes(env.draw)))(keys)
    now = (state, jax.eval_shape(lambda: actions.to_env(actions.example())))
    draws = Draws(lambda drawn, now: env.step_with(drawn, *now), _one(drawn, axes=2), now)
    bits = jax.vmap(jax.vmap(draws.draw))(drawn) if is_small(draws.at_most) else {}
    finish = with_fused_writes(draws.finish)
    return (bits, drawn), lambda ahead, state, action: finish(*ahead, (state, action))


def _one(tree: Tree, axes: int) -> Tree:
    return jax.tree.map(lambda x: x[(0,) * axes], tree)
