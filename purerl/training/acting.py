"""An agent's side of a rollout's steps, whether a compiled loop takes them or the host does."""

from typing import Any

from jax import Array

from purerl.agents import Algorithm
from purerl.agents.exploration import Noise
from purerl.base.pytrees import Tree, repeat, select
from purerl.envs import Outcome
from purerl.experience import Batch
from purerl.networks.outputs import Outputs
from purerl.spaces import Task
from purerl.training.episodes import LiveEpisodes
from purerl.updates import Context

Choice = dict[str, Any]
"""The fields of a `Batch` that are known before the step: the action, and what led to it."""


class Actor:
    def __init__(self, params: Tree, parts: Algorithm, context: Context, task: Task) -> None:
        self.params, self.parts, self.context, self.task = params, parts, context, task
        self.noise = Noise(task.actions, parts.shared.noise_correlation)
        self.first_memory = context.model.initial_memory()
        self.warming_up = parts.experience.warming_up(context.clock)

    def choose(self, episodes: LiveEpisodes, drawn: Array) -> tuple[LiveEpisodes, Choice]:
        """Actions for these observations, from one step's share of `noise.draw`."""
        out = Outputs(self.context.model, self.params, episodes.obs, episodes.memory)
        noise, last_noise = self.noise.next(episodes.noise, drawn)
        exploration, clock = self.parts.exploration, self.context.clock
        action, log_prob = exploration.choose(out, noise, clock, self.warming_up)
        choice = {"action": action, "log_prob": log_prob, "memory": episodes.memory}
        choice |= {name: getattr(out, name) for name in self.parts.experience.keep}
        return episodes.replace(memory=out.next_memory, noise=last_noise), choice

    def see(self, episodes: LiveEpisodes, obs: Tree, ended: Array) -> LiveEpisodes:
        """After a step. Where an episode has ended, all that was remembered of it is forgotten."""
        start = repeat((self.first_memory, self.noise.start()), len(ended))
        memory, noise = select(ended, start, (episodes.memory, episodes.noise))
        return episodes.replace(obs=self.task.observations.narrow(obs), memory=memory, noise=noise)

    def steps(self, obs: Tree, choice: Choice, outcome: Outcome) -> Batch:
        return Batch(
            obs=obs,
            action=choice["action"],
            reward=outcome.reward,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            next_obs=self.task.observations.narrow(outcome.final_obs),
            info=outcome.info,
        ).with_fields(**choice)
