"""What Stable-Baselines3 and CleanRL call our options, so that an error can point to ours."""

from collections.abc import Collection

_THEIRS = {
    "learning_rate actor_learning_rate critic_learning_rate": "lr learning_rate",
    "actor_learning_rate": "policy_lr",
    "critic_learning_rate": "q_lr",
    "steps": "total_timesteps timesteps n_timesteps",
    "envs": "n_envs num_envs",
    "rollout": "n_steps num_steps",
    "discount": "gamma",
    "target_rate": "tau target_update_interval target_network_frequency",
    "batch": "batch_size minibatch_size num_minibatches",
    "replay": "buffer_size",
    "warmup": "learning_starts",
    "updates_per_step": "gradient_steps train_freq train_frequency",
    "hidden": "net_arch policy_kwargs",
    "activation": "activation_fn",
    "epochs": "n_epochs update_epochs",
    "trace_decay": "gae_lambda",
    "clip": "clip_range clip_coef",
    "entropy_weight": "ent_coef",
    "value_weight": "vf_coef",
    "largest_gradient": "max_grad_norm",
    "decay_updates": "anneal_lr",
    "epsilon": "exploration_final_eps end_e",
    "epsilon_steps": "exploration_fraction",
    "noise": "action_noise exploration_noise",
    "target_noise": "target_policy_noise policy_noise",
    "policy_delay": "policy_frequency",
    "hindsight_share": "n_sampled_goal",
    "tensorboard": "tensorboard_log track",
    "out": "log_folder exp_name",
    "episodes": "n_eval_episodes eval_episodes",
    "keep_best": "eval_freq",
}


def our_names(theirs: str, known: Collection[str]) -> list[str]:
    """Those among `known` that do the same job."""
    rows = (ours for ours, others in _THEIRS.items() if theirs in others.split())
    return [name for ours in rows for name in ours.split() if name in known]
