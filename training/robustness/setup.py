"""Gives a task the adversary and the audit that a trainer's section asks for."""

from models.attacks.adversary import Adversary
from models.attacks.ball import movable
from models.task import Task
from pipeline.errors import InputError
from pipeline.reader import Reader
from training.config import TrainerConfig
from training.robustness.audit import Audit
from training.robustness.checks import check_classifier, check_gradient


def add_attacks(
    task: Task, reader: Reader, seed: int, settings: TrainerConfig, section: str
) -> None:
    if attack := settings.adversarial:
        key = f"{section}.adversarial"
        check_classifier(task, key)
        coordinates = movable(attack, reader.manifest, key)
        if attack.epsilon:
            check_gradient(task, reader, coordinates, key)
        task.adversary = Adversary(attack, coordinates)
    if settings.robustness:
        key, splits = f"{section}.robustness", reader.manifest.splits
        if getattr(settings, "personal", None):
            raise InputError(
                f"{key}: under {section}.personal there is no one model to attack. Remove it."
            )
        if not (splits["validation"].examples or splits["test"].examples):
            raise InputError(f"{key}: no examples are held out to attack. Set data.split.test.")
        task.audits = [Audit(settings.robustness, task, reader, seed, key)]
