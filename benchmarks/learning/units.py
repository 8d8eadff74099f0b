"""Default PPO on the same tasks in other units. Scores are given in the original ones."""

import gymnax

import purerl as rl
from benchmarks.reporting import print_header, print_row
from benchmarks.trials import trials, with_interval

UNITS = {
    "As they are": {},
    "Rewards x 1,000": {"reward_scale": 1e3},
    "Rewards x 0.001": {"reward_scale": 1e-3},
    "Observations x 1,000 + 10,000": {"obs_scale": 1e3, "obs_shift": 1e4},
    "Observations x 0.001 - 1": {"obs_scale": 1e-3, "obs_shift": -1.0},
}


def in_other_units(env_id):
    inner, params = gymnax.make(env_id)

    def reset(key, units):
        obs, state = inner.reset_env(key, params)
        return obs * units["obs_scale"] + units["obs_shift"], state

    def step(key, state, action, units):
        obs, state, reward, terminated, _ = inner.step_env(key, state, action, params)
        obs = obs * units["obs_scale"] + units["obs_shift"]
        return obs, state, reward * units["reward_scale"], terminated

    return rl.envs.env_from_functions(
        reset,
        step,
        inner.action_space(params),
        params={"reward_scale": 1.0, "obs_scale": 1.0, "obs_shift": 0.0},
        max_steps_in_episode=params.max_steps_in_episode,
    )


def main():
    envs = {x: in_other_units(x) for x in ["CartPole-v1", "Acrobot-v1"]}
    print_header("Units", *envs)
    for name, changes in UNITS.items():
        found = [trials(rl.ppo(), rl.make_env(x, **changes), 100_000, 8)[0] for x in envs.values()]
        print_row(name, *(with_interval(x / changes.get("reward_scale", 1)) for x in found))


if __name__ == "__main__":
    main()
