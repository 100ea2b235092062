"""Tells one bad batch, whose step is skipped, from a training that has diverged."""

import math
from dataclasses import dataclass, field

MAX_SKIPS_IN_A_ROW = 2
MAX_SKIPPED_SHARE = 0.01
LOSS_SMOOTHING = 0.9
SOUND_LOSS_RATIO = 1.1  # of the smoothed loss to the lowest that it has been


@dataclass
class Health:
    """Each checkpoint stores it. All workers come to the same one."""

    skipped: list[int] = field(default_factory=list)
    first_loss: float | None = None
    smoothed_loss: float = 0.0
    lowest_loss: float = 0.0
    sound_checkpoint: int = 0  # the step of the last one that was saved while it was sound

    def note(self, step: int, loss: float) -> None:
        if not math.isfinite(loss):
            self.skipped.append(step)
        elif self.first_loss is None:
            self.first_loss = self.smoothed_loss = self.lowest_loss = loss
        else:
            self.smoothed_loss += (1 - LOSS_SMOOTHING) * (loss - self.smoothed_loss)
            self.lowest_loss = min(self.lowest_loss, self.smoothed_loss)

    def has_diverged(self, step: int, total_steps: int) -> bool:
        in_a_row = set(range(step - MAX_SKIPS_IN_A_ROW, step + 1)) <= set(self.skipped)
        return in_a_row or len(self.skipped) > max(1, MAX_SKIPPED_SHARE * total_steps)

    @property
    def is_sound(self) -> bool:
        """Whether its weights are a better start than those that it began with."""
        has_learned = self.first_loss is not None and self.smoothed_loss < self.first_loss
        return has_learned and self.smoothed_loss <= SOUND_LOSS_RATIO * self.lowest_loss
