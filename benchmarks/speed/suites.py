"""PPO on one task of each suite, beside Brax's own PPO, and the cost of Craftax's resets."""

import argparse
import functools
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

import purerl as rl
from benchmarks.reporting import print_header, print_row, timed
from benchmarks.trials import mean_return, random_return

CRAFTAX = "craftax/Craftax-Classic-Symbolic-v1"
BUDGETS = {
    "brax/inverted_pendulum": 100_000,
    "playground/CartpoleBalance": 300_000,
    CRAFTAX: 100_000,
    "jumanji/Game2048-v1": 500_000,
}
BRAX_STEPS = {"inverted_pendulum": 204_800, "ant": 20_480}
EPISODES = 64


def listed(scores):
    return ", ".join(f"{score:,.1f}" for score in scores)


def learning(options):
    print_header("Task", "Steps", "Random", "PPO, each seed")
    for name in options.tasks:
        env, scores = rl.make_env(name), []
        for seed in range(options.seeds):
            key, eval_key = jax.random.split(jax.random.key(seed))
            policy = rl.train(key, rl.ppo(), env, steps=BUDGETS[name]).policy
            scores.append(rl.evaluate(eval_key, policy, env, EPISODES, greedy=False).returns.mean())
        random = random_return(env, EPISODES)
        print_row(f"`{name}`", f"{BUDGETS[name]:,}", f"{random:,.1f}", listed(scores))


def put_replicated(tree, devices):
    """`jax.device_put_replicated` for one device. Brax 0.14 calls it, and JAX 0.10 removed it."""
    return jax.tree.map(lambda x: jnp.asarray(x)[None], tree)


def beside_brax(options):
    from brax.training.agents.ppo import networks, train

    jax.device_put_replicated = put_replicated
    env = rl.make_env(f"brax/{options.task}", backend="positional")
    steps, parts, num_envs, rollout_length = BRAX_STEPS[options.task], 4, 64, 16
    agent = rl.ppo(
        learning_rate=1e-3,
        learning_rate_decay=0.0,
        num_envs=num_envs,
        rollout_length=rollout_length,
        epochs=4,
        minibatches=4,
        gamma=0.99,
        gae_lambda=0.95,
        clip=0.2,
        entropy_weight=0.003,
        max_grad_norm=0.5,
        hidden_sizes=(64, 64),
        activation="tanh",
        initial_std=0.6,
        normalize_observations=True,
        normalize_rewards=False,
    )
    same = agent.settings
    brax_train = functools.partial(
        train.train,
        env.simulator.dynamics.env,
        num_timesteps=steps,
        episode_length=env.task.max_steps,
        learning_rate=same["learning_rate"],
        num_envs=num_envs,
        unroll_length=rollout_length,
        num_updates_per_batch=same["epochs"],
        num_minibatches=same["minibatches"],
        batch_size=num_envs // same["minibatches"],
        discounting=same["gamma"],
        gae_lambda=same["gae_lambda"],
        clipping_epsilon=same["clip"],
        entropy_cost=same["entropy_weight"],
        max_grad_norm=same["max_grad_norm"],
        normalize_observations=True,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=same["hidden_sizes"],
            value_hidden_layer_sizes=same["hidden_sizes"],
            activation=jnp.tanh,
            distribution_type="normal",
            noise_std_type="log",
            init_noise_std=same["initial_std"],
        ),
        max_devices_per_host=1,
        num_evals=parts + 1,
        run_evals=False,
    )

    def ours(seed):
        return rl.train(jax.random.key(seed), agent, env, steps=steps).policy

    def theirs(seed):
        """Brax compiles in the first two parts of every call, so only the last two are timed."""
        marks = []
        make_policy, params, _ = brax_train(
            seed=seed, policy_params_fn=lambda *_: marks.append(time.perf_counter())
        )
        makers.append(make_policy)
        their_parts.append((marks[-1] - marks[-3]) / 2)
        return params

    def act_as_brax(params, key, obs):
        return jnp.clip(makers[0](params, deterministic=True)(obs, key)[0], -1.0, 1.0)

    def row(name, runs, act, steps_per_second):
        scores = listed(mean_return(env, act, params, EPISODES) for params, _ in runs)
        print_row(name, scores, f"{runs[0][1]:.1f}", f"{steps_per_second:,.0f}")

    makers, their_parts, our_runs, their_runs = [], [], [timed(ours, 0)], []
    for seed in range(options.seeds):
        their_runs.append(timed(theirs, seed))
        our_runs.append(timed(ours, seed + 1))
    print_header("PPO", "Return, each seed", "First run, s", "Steps/s once compiled")
    our_speed = steps / statistics.median(seconds for _, seconds in our_runs[1:])
    row("purerl", our_runs, lambda policy, key, obs: policy.act(key, obs, greedy=True), our_speed)
    row("Brax", their_runs, act_as_brax, steps / parts / statistics.median(their_parts))


def resets(options):
    from craftax.craftax_env import make_craftax_env_from_name

    own = make_craftax_env_from_name(CRAFTAX.split("/")[1], auto_reset=True)
    keys = jax.random.split(jax.random.key(0), (301, 64))
    actions = np.random.default_rng(0).integers(own.num_actions, size=keys[1:].shape)

    def play(env):
        def step(carry, inputs):
            return jax.vmap(env.step)(inputs[0], carry[1], inputs[1])[:2], None

        start = jax.vmap(env.reset)(keys[0])
        return jax.lax.scan(step, start, (keys[1:], actions))[0]

    print_header("Resets", "Steps/s")
    for name, env in {"purerl's": rl.make_env(CRAFTAX), "Craftax's own": own}.items():
        _, seconds = timed(jax.jit(functools.partial(play, env)).lower().compile())
        print_row(name, f"{actions.size / seconds:,.0f}")


def main():
    benchmarks = {"learning": learning, "brax": beside_brax, "resets": resets}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--tasks", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--task", choices=BRAX_STEPS, default="inverted_pendulum", help="of brax")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    benchmarks[options.benchmark](options)


if __name__ == "__main__":
    main()
