"""The equal-work workloads, each set up alike for purerl and for Rejax.

Both sides have separate actor and critic networks of two equal layers, no normalisers, and the
same environments, batch sizes and numbers of updates.
"""

import dataclasses
from dataclasses import dataclass

import jax


@dataclass(frozen=True)
class Workload:
    agent: str
    env: str
    iterations: int
    num_envs: int
    rollout_length: int = 1
    minibatches: int = 4
    batch_size: int = 128
    buffer_size: int = 10_000  # Rejax's sampling slows as its buffer grows, which is not our doing
    activation: str = "relu"
    seeds: int | None = None
    width: int = 64
    epochs: int = 4
    compute_dtype: str = "float32"  # of purerl's side

    @property
    def steps(self):
        return self.iterations * self.num_envs * self.rollout_length

    def __str__(self):
        if self.agent == "ppo":
            sizes = f"{self.num_envs} x {self.rollout_length}, {self.epochs} x {self.minibatches}"
        else:
            sizes = f"{self.num_envs} envs, batch {self.batch_size}"
        seeds = f", {self.seeds} seeds" if self.seeds else ""
        return f"{self.env.split('-')[0]}, {self.width} {self.activation}, {sizes}{seeds}"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


WARMUP_STEPS = 260

_SMALL = Workload("ppo", "CartPole-v1", 150, 4, 128, minibatches=4, activation="tanh")
_WIDE = Workload("ppo", "CartPole-v1", 10, 1024, 32, minibatches=8, activation="tanh")
_MINATAR = Workload("ppo", "Breakout-MinAtar", 12, 64, 128, minibatches=8)
_SAC = Workload("sac", "Pendulum-v1", 2_000, 1, batch_size=256)

CORE = {
    "ppo-small": _SMALL,
    "ppo-sweep": _SMALL.but(seeds=32, iterations=20),
    "ppo-wide": _WIDE,
    "ppo-minatar": _MINATAR,
    "dqn": Workload("dqn", "CartPole-v1", 1_500, 10, batch_size=128),
    "td3": Workload("td3", "Pendulum-v1", 2_500, 1, batch_size=100),
    "sac": _SAC,
}
LARGE = {
    "ppo-sweep-2048": _SMALL.but(seeds=2048, iterations=20),
    "ppo-wide-65536": _WIDE.but(num_envs=65_536),
    "ppo-minatar-4096": _MINATAR.but(num_envs=4096),
    "ppo-minatar-128-seeds": _MINATAR.but(seeds=128, iterations=6),
    "sac-256-seeds": _SAC.but(seeds=256, iterations=700),
}
WORKLOADS = CORE | LARGE
SELECTIONS = {"cpu": list(CORE), "gpu": list(WORKLOADS)}


def purerl_agent(work):
    import purerl as rl

    shared = {
        "learning_rate": 3e-4,
        "num_envs": work.num_envs,
        "hidden_sizes": (work.width, work.width),
        "compute_dtype": work.compute_dtype,
        "activation": work.activation,
        "normalize_observations": False,
        "normalize_rewards": False,
    }
    if work.agent == "ppo":
        return rl.ppo(
            **shared,
            rollout_length=work.rollout_length,
            epochs=work.epochs,
            minibatches=work.minibatches,
        )
    return getattr(rl, work.agent)(
        **shared,
        buffer_size=work.buffer_size,
        batch_size=work.batch_size,
        warmup_steps=WARMUP_STEPS,
        updates_per_iteration=1,
        n_step=1,
    )


def rejax_for(name, env_id, steps, **settings):
    """A Rejax agent that trains for `steps` and evaluates nothing."""
    import gymnax
    import rejax
    from gymnax.wrappers import LegacyStepAPIWrapper

    class FiveValueStep(LegacyStepAPIWrapper):
        def __deepcopy__(self, memo):  # Rejax copies its settings, and a wrapper's copy recurses
            return self

    env, params = gymnax.make(env_id)
    made = rejax.get_algo(name).create(
        env=FiveValueStep(env),
        env_params=params,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **settings,
    )
    return made.replace(eval_callback=lambda *_: ())


def rejax_agent(work):
    network = {"activation": work.activation}
    replay = {
        "buffer_size": work.buffer_size,
        "batch_size": work.batch_size,
        "fill_buffer": WARMUP_STEPS,
        "num_epochs": 1,
    }
    settings = {
        "ppo": {
            "agent_kwargs": network,
            "num_steps": work.rollout_length,
            "num_epochs": work.epochs,
            "num_minibatches": work.minibatches,
        },
        "dqn": {**replay, "agent_kwargs": network, "ddqn": True},
        "td3": {**replay, "actor_kwargs": dict(network), "critic_kwargs": dict(network)},
        "sac": {**replay, "agent_kwargs": network},
    }[work.agent]
    shared = {"num_envs": work.num_envs, "learning_rate": 3e-4}
    made = rejax_for(work.agent, work.env, work.steps, **shared, **settings)
    # Only some of its agents take the layers' sizes as a setting.
    networks = {x: getattr(made, x) for x in ("actor", "critic", "agent") if hasattr(made, x)}
    sizes = (work.width, work.width)
    return made.replace(**{k: x.clone(hidden_layer_sizes=sizes) for k, x in networks.items()})


def purerl_program(work):
    """A function and its arguments. It returns the steps taken, and all that must be computed."""
    import purerl as rl

    def train(key, agent, env):
        run = rl.train(key, agent, env, steps=work.steps)
        return run.steps, (run.params, run.metrics, run.diverged)

    # No `jit` around it: this is a plain call of `train`, which compiles itself.
    return _over_seeds(train, work, purerl_agent(work), rl.make_env(work.env))


def purerl_under_jit(work):
    """As users write it: inside their own `jit`, with the agent and the environment closed over."""
    train, (key, *settings) = purerl_program(work)
    return jax.jit(lambda key: train(key, *settings)), (key,)


def rejax_training(agent):
    def train(key):
        state, _ = agent.train(key)
        weights = [x.params for name, x in vars(state).items() if name.endswith("_ts")]
        return state.global_step, weights

    return train


def rejax_program(work):
    train, args = _over_seeds(rejax_training(rejax_agent(work)), work)
    return jax.jit(train), args


PROGRAMS = {"purerl": purerl_program, "rejax": rejax_program}


def _over_seeds(train, work, *settings):
    key = jax.random.key(0)
    if work.seeds is None:
        return train, (key, *settings)
    over_keys = jax.vmap(train, (0, *(None for _ in settings)))
    return over_keys, (jax.random.split(key, work.seeds), *settings)
