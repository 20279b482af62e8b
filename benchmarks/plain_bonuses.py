"""The bonuses as a CleanRL-style script would write them, for bonus_comparison.py.

Each takes float tensors of shape [step, env, ...], has the layer sizes and the update schedule of the exploregym bonus
that it is given, and is vectorised over envs. Reward normalisation is left out, which can only make them faster.
"""

from collections import Counter
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

WIDTH = 64


def make_mlp(*sizes):
    layers = [layer for inputs, outputs in pairwise(sizes) for layer in (nn.Linear(inputs, outputs), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class PlainBonus(nn.Module):
    """Scores a rollout, and trains once `update_every` transitions are buffered."""

    def __init__(self, bonus, shape, action_count, env_count):
        super().__init__()
        self.options, self.shape, self.action_count, self.env_count = bonus, shape, action_count, env_count
        self.whitens = "whitening" in getattr(bonus, "networks", ())
        self.mean, self.variance, self.count, self.buffer = torch.zeros(shape), torch.ones(shape), 0, []
        self.episode_counts = [Counter() for _ in range(env_count)]
        self.build()
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trainable, 1e-3) if trainable else None

    def build(self):
        pass

    def make_encoder(self, *head_sizes):
        if len(self.shape) == 1:
            return nn.Sequential(make_mlp(self.shape[0], WIDTH, WIDTH), make_mlp(WIDTH, *head_sizes))
        convolutions = nn.Conv2d(self.shape[0], 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
        return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 9 * 9, WIDTH), make_mlp(WIDTH, *head_sizes))

    def make_normalized_encoder(self, width):
        return nn.Sequential(self.make_encoder(width), nn.LayerNorm(width, elementwise_affine=False))

    def scale(self, observations):
        if self.whitens:
            return ((observations - self.mean) / (self.variance + 1e-8).sqrt()).clamp(-5, 5)
        return observations / 255 if len(self.shape) == 3 else observations

    def compute_rewards(self, observations, actions, next_observations, starts, skills):
        batch = {"before": observations, "actions": actions.long(), "after": next_observations, "skills": skills}
        batch = {name: column.flatten(0, 1) for name, column in (batch | {"starts": starts}).items()}
        with torch.no_grad():
            rewards = self.score(batch, starts.bool()).view(starts.shape)
        self.buffer.append(batch)
        if len(self.buffer) * starts.numel() >= getattr(self.options, "update_every", 0):
            if len(self.buffer) > 1:
                batch = {name: torch.cat([part[name] for part in self.buffer]) for name in batch}
            self.buffer = []
            if self.optimizer:
                self.learn(batch)
            if self.whitens:
                self.update_statistics(batch["after"])
        return rewards

    def update_statistics(self, observations):
        mean = observations.mean(0)
        variance = (observations - mean).square().mean(0)
        self.count += len(observations)
        weight = len(observations) / self.count
        self.variance = self.variance.lerp(variance + (1 - weight) * (mean - self.mean) ** 2, weight)
        self.mean = self.mean.lerp(mean, weight)

    def learn(self, batch):
        size, options = len(batch["actions"]), self.options
        for _ in range(options.epochs):
            samples = torch.randperm(size)[: int(size * options.update_proportion)]
            for rows in samples.chunk(max(1, size // options.batch_size)):
                self.optimizer.zero_grad()
                self.compute_loss(batch, rows).backward()
                self.optimizer.step()

    def count_episode_visits(self, observations, starts):
        visits = []
        for row, (observation, is_start) in enumerate(
            zip(observations.numpy(), starts.flatten().tolist(), strict=True)
        ):
            counts, key = self.episode_counts[row % self.env_count], hash(observation.tobytes())
            if is_start:
                counts.clear()
            counts[key] += 1
            visits.append(counts[key])
        return torch.tensor(visits)


class StateCount(PlainBonus):
    def build(self):
        self.counts = Counter()

    def compute_keys(self, observations):
        return observations

    def score(self, batch, starts):
        keys = [hash(key.tobytes()) for key in self.compute_keys(batch["after"]).numpy()]
        self.counts.update(keys)
        return torch.tensor([self.counts[key] for key in keys]) ** -0.5


class SimHash(StateCount):
    def build(self):
        super().build()
        is_vector = len(self.shape) == 1
        self.encoder = nn.Linear(self.shape[0], WIDTH) if is_vector else self.make_encoder()
        self.projection = nn.Linear(WIDTH, self.options.bits)
        self.requires_grad_(False)

    def compute_keys(self, observations):
        features = self.encoder(self.scale(observations))
        return self.projection(features.cos() if len(self.shape) == 1 else features) > 0


class RND(PlainBonus):
    def build(self):
        self.target = self.make_encoder(WIDTH).requires_grad_(False)
        self.predictor = self.make_encoder(2 * WIDTH, WIDTH)

    def compute_errors(self, observations):
        inputs = self.scale(observations)
        return (self.predictor(inputs) - self.target(inputs)).square().sum(1)

    def score(self, batch, starts):
        return self.compute_errors(batch["after"])

    def compute_loss(self, batch, rows):
        return self.compute_errors(batch["after"][rows]).mean()


class NovelD(RND):
    def score(self, batch, starts):
        before, after = (self.compute_errors(batch[name]).sqrt() for name in ("before", "after"))
        return (after - self.options.alpha * before).relu() * (self.count_episode_visits(batch["after"], starts) == 1)


class InverseDynamics(PlainBonus):
    width = WIDTH

    def build(self):
        self.encoder = self.make_normalized_encoder(self.width)
        self.inverse_model = make_mlp(2 * self.width, 256, self.action_count)

    def encode(self, batch, rows=slice(None)):
        before, after = (self.encoder(self.scale(batch[name][rows])) for name in ("before", "after"))
        return before, functional.one_hot(batch["actions"][rows], self.action_count).float(), after

    def compute_inverse_loss(self, before, actions, after):
        return functional.cross_entropy(self.inverse_model(torch.cat([before, after], 1)), actions)

    def compute_loss(self, batch, rows):
        return self.compute_inverse_loss(*self.encode(batch, rows))


class ICM(InverseDynamics):
    def build(self):
        super().build()
        self.forward_model = make_mlp(WIDTH + self.action_count, 256, WIDTH)

    def compute_errors(self, before, actions, after):
        return (self.forward_model(torch.cat([before, actions], 1)) - after).square().sum(1)

    def score(self, batch, starts):
        return self.compute_errors(*self.encode(batch))

    def compute_loss(self, batch, rows):
        encoded = self.encode(batch, rows)
        return 0.2 * self.compute_errors(*encoded).mean() + 0.8 * self.compute_inverse_loss(*encoded)


class RIDE(ICM):
    def score(self, batch, starts):
        before, _, after = self.encode(batch)
        return (after - before).norm(dim=1) / self.count_episode_visits(batch["after"], starts).sqrt()


class E3B(InverseDynamics):
    def build(self):
        super().build()
        self.prior = torch.eye(WIDTH) / self.options.ridge
        self.inverses = self.prior.repeat(self.env_count, 1, 1)

    def score(self, batch, starts):
        rewards = []
        for features, is_start in zip(
            self.encoder(self.scale(batch["after"])).view(*starts.shape, -1, 1), starts, strict=True
        ):
            self.inverses[is_start] = self.prior
            products = self.inverses @ features
            rewards.append(features.mT @ products)
            self.inverses -= products @ products.mT / (1 + rewards[-1])
        return torch.stack(rewards)


class EpisodeMemory:
    """The latest `capacity` vectors of each env's episode."""

    def __init__(self, env_count, capacity, width):
        self.entries, self.sizes = torch.zeros(env_count, capacity, width), torch.zeros(env_count, dtype=torch.long)

    def get_entries(self, is_start):
        """Return [env, slot, width] up to the longest episode, and the mask of empty slots."""
        self.sizes[is_start] = 0
        slot_count = max(1, min(int(self.sizes.max()), self.entries.shape[1]))
        return self.entries[:, :slot_count], torch.arange(slot_count) >= self.sizes[:, None]

    def add_entries(self, vectors):
        self.entries[torch.arange(len(vectors)), self.sizes % self.entries.shape[1]] = vectors
        self.sizes += 1


class PseudoCounts(InverseDynamics):
    width = 32

    def build(self):
        super().build()
        self.memory = EpisodeMemory(self.env_count, self.options.capacity, 32)

    def score(self, batch, starts):
        rewards = []
        for features, is_start in zip(
            self.encoder(self.scale(batch["after"])).view(*starts.shape, -1), starts, strict=True
        ):
            entries, is_empty = self.memory.get_entries(is_start)
            distances = (entries - features[:, None]).square().sum(2).masked_fill(is_empty, 1e9)
            nearest = distances.topk(min(self.options.neighbours, distances.shape[1]), largest=False).values
            rewards.append(1 / ((1e-4 / ((nearest - 0.008).relu() + 1e-4)).sum(1).sqrt() + 1e-3))
            self.memory.add_entries(features)
        return torch.stack(rewards).flatten()


class NGU(PseudoCounts, RND):
    def build(self):
        super().build()
        RND.build(self)

    def score(self, batch, starts):
        errors = self.compute_errors(batch["after"])
        return super().score(batch, starts) * (1 + (errors - errors.mean()) / errors.std()).clamp(1, 5)

    def compute_loss(self, batch, rows):
        return super().compute_loss(batch, rows) + RND.compute_loss(self, batch, rows)


class RE3(PlainBonus):
    def build(self):
        self.encoder, self.stored = self.make_encoder(WIDTH).requires_grad_(False), torch.zeros(8, WIDTH)

    def score(self, batch, starts):
        features = self.encoder(self.scale(batch["after"]))
        nearest = torch.cdist(features, self.stored).topk(self.options.neighbours, largest=False).values
        self.stored = torch.cat([self.stored, features])[-self.options.capacity :]
        return nearest.mean(1).log1p()


class Disagreement(InverseDynamics):
    def build(self):
        self.encoder = self.make_normalized_encoder(WIDTH).requires_grad_(False)
        self.ensemble = nn.ModuleList(
            make_mlp(WIDTH + self.action_count, 256, WIDTH) for _ in range(self.options.members)
        )

    def predict(self, before, actions):
        inputs = torch.cat([before, actions], 1)
        return torch.stack([member(inputs) for member in self.ensemble])

    def score(self, batch, starts):
        actions = functional.one_hot(batch["actions"], self.action_count).float()
        predictions = self.predict(self.encoder(self.scale(batch["before"])), actions)
        return (predictions - predictions.mean(0)).square().mean((0, 2))

    def compute_loss(self, batch, rows):
        before, actions, after = self.encode(batch, rows)
        return (self.predict(before, actions) - after).square().sum(2).mean()


class DIAYN(PlainBonus):
    def build(self):
        self.discriminator = self.make_encoder(256, 256, self.options.skills)

    def score(self, batch, starts):
        return -functional.cross_entropy(
            self.discriminator(self.scale(batch["after"])), batch["skills"], reduction="none"
        )

    def compute_loss(self, batch, rows):
        return functional.cross_entropy(self.discriminator(self.scale(batch["after"][rows])), batch["skills"][rows])


class METRA(PlainBonus):
    def build(self):
        self.encoder, self.log_multiplier = (
            self.make_encoder(128, 128, self.options.skills),
            nn.Parameter(torch.ones(1)),
        )

    def compute_steps(self, batch, rows=slice(None)):
        before, after = (self.encoder(self.scale(batch[name][rows])) for name in ("before", "after"))
        directions = functional.one_hot(batch["skills"][rows], self.options.skills) - 1 / self.options.skills
        return ((after - before) * directions).sum(1), (after - before).square().mean(1)

    def score(self, batch, starts):
        return self.compute_steps(batch)[0]

    def compute_loss(self, batch, rows):
        rewards, squared_steps = self.compute_steps(batch, rows)
        slack = (1 - squared_steps).clamp(max=1e-3)
        return (self.log_multiplier * slack.detach() - rewards - self.log_multiplier.detach().exp() * slack).mean()


class ETD(PlainBonus):
    def build(self):
        self.encoder = self.make_encoder(128, WIDTH + 1)
        self.memory = EpisodeMemory(self.env_count, self.options.capacity, WIDTH + 1)

    @staticmethod
    def compute_distances(sources, targets):
        """Return [..., source, target]."""
        differences = sources[..., :, None, :32] - targets[..., None, :, :32]
        return differences.max(-1).values.relu() + torch.cdist(sources[..., 32:WIDTH], targets[..., 32:WIDTH])

    def score(self, batch, starts):
        rewards = []
        for features, is_start in zip(
            self.encoder(self.scale(batch["after"])).view(*starts.shape, -1), starts, strict=True
        ):
            entries, is_empty = self.memory.get_entries(is_start)
            rewards.append(
                self.compute_distances(entries, features[:, None])[..., 0].masked_fill(is_empty, 1e9).amin(1)
            )
            self.memory.add_entries(features)
        return torch.stack(rewards)

    def compute_loss(self, batch, rows):
        offsets = torch.empty(len(rows)).geometric_(1 - self.options.gamma).long() - 1
        later_rows = rows + self.env_count * (offsets % ((len(batch["after"]) - 1 - rows) // self.env_count + 1))
        sources, targets = (self.encoder(self.scale(x)) for x in (batch["before"][rows], batch["after"][later_rows]))
        logits, labels = targets[:, WIDTH] - self.compute_distances(sources, targets), torch.arange(len(rows))
        return (functional.cross_entropy(logits, labels) + functional.cross_entropy(logits.T, labels)) / 2


class DEIR(PlainBonus):
    def build(self):
        self.encoder = self.make_normalized_encoder(WIDTH)
        self.recurrent, self.hidden = nn.GRUCell(WIDTH, WIDTH), torch.zeros(self.env_count, WIDTH)
        self.discriminator = make_mlp(2 * WIDTH + self.action_count, 128, 1)
        self.memory = EpisodeMemory(self.env_count, self.options.capacity, 2 * WIDTH)

    def score(self, batch, starts):
        rewards, states = [], []
        embeddings = (self.encoder(self.scale(batch[name])).view(*starts.shape, -1) for name in ("before", "after"))
        for before, after, is_start in zip(*embeddings, starts, strict=True):
            states.append(self.hidden * ~is_start[:, None])
            self.hidden = self.recurrent(before, states[-1])
            entries, is_empty = self.memory.get_entries(is_start)
            numerators = (entries[..., :WIDTH] - after[:, None]).square().sum(2)
            ratios = numerators / ((entries[..., WIDTH:] - self.hidden[:, None]).norm(dim=2) + 1e-6)
            rewards.append(ratios.masked_fill(is_empty, 1e9).amin(1))
            self.memory.add_entries(torch.cat([after, self.hidden], 1))
        batch["states"] = torch.cat(states)
        return torch.stack(rewards)

    def compute_loss(self, batch, rows):
        fake_rows = torch.randint(len(batch["after"]), rows.shape)  # from the buffer, which saves keeping a queue
        inputs = batch["before"][rows], batch["after"][rows], batch["after"][fake_rows]
        before, *candidates = (self.encoder(self.scale(observations)) for observations in inputs)
        hidden = self.recurrent(before, batch["states"][rows])
        actions = functional.one_hot(batch["actions"][rows], self.action_count)
        real, fake = (
            self.discriminator(torch.cat([hidden, self.recurrent(x, hidden), actions], 1)) for x in candidates
        )
        return (functional.softplus(-real) + functional.softplus(fake)).mean() / 2
