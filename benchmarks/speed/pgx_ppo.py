"""Self-play PPO on Pgx's Connect Four, with the rollout and the update inside one JAX `jit`."""

import itertools
import time
from typing import Any

import jax
import jax.numpy as jnp
import optax
import pgx

LEARNING_RATE, GAMMA, LAMBDA, CLIP, ENTROPY, VALUE = 2e-3, 1.0, 0.9, 0.2, 0.03, 0.5
Tree = Any


def new_layers(key: Tree, widths: list[int], last_gain: float) -> Tree:
    gains = [2**0.5] * (len(widths) - 2) + [last_gain]
    layers = zip(jax.random.split(key, len(gains)), itertools.pairwise(widths), gains, strict=True)
    return [(jax.nn.initializers.orthogonal(gain)(own, shape), jnp.zeros(shape[1])) for own, shape, gain in layers]


def outputs(layers: Tree, obs: Tree) -> Tree:
    units = obs.astype(jnp.float32)
    for weight, bias in layers[:-1]:
        units = jnp.tanh(units @ weight + bias)
    return units @ layers[-1][0] + layers[-1][1]


def log_probabilities(actor: Tree, obs: Tree, mask: Tree) -> Tree:
    return jax.nn.log_softmax(jnp.where(mask, outputs(actor, obs), -1e9))


def picked(logprobs: Tree, actions: Tree) -> Tree:
    """A product with one-hot rows, whose gradient needs no scatter."""
    return (logprobs * jax.nn.one_hot(actions, logprobs.shape[1])).sum(1)


def loss(weights: Tree, batch: Tree) -> Tree:
    obs, mask, actions, old_logprobs, advantages, returns = batch
    logprobs = log_probabilities(weights["actor"], obs, mask)
    ratio = jnp.exp(picked(logprobs, actions) - old_logprobs)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    policy = -jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages).mean()
    value = 0.5 * ((outputs(weights["critic"], obs)[:, 0] - returns) ** 2).mean()
    return policy + ENTROPY * (jnp.exp(logprobs) * logprobs).sum(1).mean() + VALUE * value


def train(hidden: list[int], num_games: int, num_steps: int, num_minibatches: int, updates: int) -> tuple[float, float]:
    """Decisions a second, without compiling, and the share of games that the result wins against random play."""
    env = pgx.make("connect_four")
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(LEARNING_RATE, eps=1e-5))
    keys = jax.random.split(jax.random.key(1), 4)
    first_states = jax.vmap(env.init)(jax.random.split(keys[0], num_games))  # So that a reset is only a copy.

    def rows(states: Tree) -> Tree:
        return states.observation.reshape(num_games, -1)

    def update(carry: Tree, key: Tree) -> Tree:
        (weights, moments, states), (dice_key, order_key) = carry, jax.random.split(key)

        def play(states: Tree, dice: Tree) -> Tree:
            logprobs = log_probabilities(weights["actor"], rows(states), states.legal_action_mask)
            totals = jnp.exp(logprobs).cumsum(1)
            actions = (totals <= dice[:, None] * totals[:, -1:]).sum(1)
            after = jax.vmap(env.step)(states, actions)
            reward, ended = picked(after.rewards, states.current_player), after.terminated
            seen = rows(states), states.legal_action_mask, actions, picked(logprobs, actions), reward, ended
            return jax.tree.map(lambda new, old: jax.vmap(jnp.where)(ended, new, old), first_states, after), seen

        def look_back(later: Tree, step: Tree) -> Tree:
            reward, ended, value = step  # What follows is the opponent's, so it counts against the mover.
            advantage = reward - GAMMA * ~ended * (later[0] + LAMBDA * later[1]) - value
            return (value, advantage), advantage

        def learn(carry: Tree, chosen: Tree) -> Tree:
            gradients = jax.grad(loss)(carry[0], [column[chosen] for column in batch])
            steps, moments = optimizer.update(gradients, carry[1])
            return (optax.apply_updates(carry[0], steps), moments), None

        states, (*seen, rewards, ended) = jax.lax.scan(
            play, states, jax.random.uniform(dice_key, (num_steps, num_games))
        )
        values = outputs(weights["critic"], seen[0].reshape(num_steps * num_games, -1)).reshape(num_steps, -1)
        last = outputs(weights["critic"], rows(states))[:, 0], jnp.zeros(num_games)
        advantages = jax.lax.scan(look_back, last, (rewards, ended, values), reverse=True)[1]
        batch = [each.reshape(-1, *each.shape[2:]) for each in (*seen, advantages, advantages + values)]
        order = jax.random.permutation(order_key, num_steps * num_games).reshape(num_minibatches, -1)
        return (*jax.lax.scan(learn, (weights, moments), order)[0], states), None

    trunk = [rows(first_states).shape[1], *hidden]
    weights = {"actor": new_layers(keys[1], [*trunk, 7], 0.01), "critic": new_layers(keys[2], [*trunk, 1], 1.0)}
    inputs = (weights, optimizer.init(weights), first_states), jax.random.split(keys[3], updates)
    compiled = jax.jit(lambda *given: jax.lax.scan(update, *given)[0][0]).lower(*inputs).compile()
    started = time.perf_counter()
    actor = jax.block_until_ready(compiled(*inputs))["actor"]
    speed = updates * num_steps * num_games / (time.perf_counter() - started)

    def meet_random(states: Tree, key: Tree) -> Tree:
        own = log_probabilities(actor, rows(states), states.legal_action_mask).argmax(1)
        others = jax.random.categorical(key, jnp.log(states.legal_action_mask))
        states = jax.vmap(env.step)(states, jnp.where(states.current_player == 0, own, others))
        return states, states.rewards[:, 0]

    return speed, float((jax.lax.scan(meet_random, first_states, jax.random.split(keys[0], 42))[1].sum(0) > 0).mean())
