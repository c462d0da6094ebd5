"""The training loop."""

import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor, distributed

from upscale_cli.catalog import RUN_WEIGHTS
from upscale_cli.engine.devices import choose_device
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.networks.build import build
from upscale_cli.networks.files import save
from upscale_cli.networks.photo import Photo
from upscale_cli.options import cores
from upscale_cli.training.data import sources
from upscale_cli.training.data.pool import Pool, Round
from upscale_cli.training.int8.calibration import add_int8
from upscale_cli.training.learning.objective import Objective
from upscale_cli.training.learning.step import Stepper
from upscale_cli.training.runs import RunPlan, Standing, save_checkpoint
from upscale_cli.training.validation import Validator, hold_out
from upscale_cli.training.warm_start import warm_start

CHECKS = 20  # validations and checkpoints in a run, at least
LONGEST_GAP = 300  # seconds between two of them
COLLAPSE = 6.0  # dB under the run's best that count as divergence


@contextmanager
def _joined(device_name: str) -> Iterator[torch.device]:
    """This process's device. Under torchrun, also its place in the group."""
    device = choose_device(device_name)
    grouped = int(os.getenv("WORLD_SIZE", "1")) > 1
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}") if grouped else device
        torch.cuda.set_device(device)
    if grouped:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        if grouped:
            distributed.destroy_process_group()


class Trainer:
    def __init__(
        self,
        plan: RunPlan,
        folder: Path,
        standing: Standing,
        device: torch.device,
        workers: ThreadPoolExecutor,
    ) -> None:
        self.folder, self.standing, self.device = folder, standing, device
        recipe, scale = plan.recipe, plan.scale
        torch.manual_seed(recipe.seed)
        self.network = build(plan.network, scale, plan.options)
        self.plan = replace(plan, options=asdict(self.network.config))  # so that no default is relied on
        if recipe.batch % int(os.getenv("WORLD_SIZE", "1")):
            raise UsageError(f"the batch of {recipe.batch} does not divide among the processes")

        found = sources.check(
            [Path(data) for data in plan.data], scale, recipe.input_side(scale) * scale, workers
        )
        digest = hashlib.sha256(ascii([(s.pair.truth.name, s.size) for s in found]).encode()).hexdigest()
        if standing.pictures not in ("", digest):
            raise UsageError("the pictures have changed since this run began; start a new run with --init")
        standing.pictures = digest
        if plan.validation:
            self.held_out = sources.check([Path(plan.validation)], scale, 4 * scale, workers)
        else:
            found, self.held_out = hold_out(found)
        self.pool = Pool(found, scale, recipe, workers, told=isinstance(self.network, Photo))

    def prepare(self, start: Path | dict[str, Tensor] | None, compiled: bool) -> None:
        if isinstance(start, Path):
            warm_start(self.network, start)
        objective = Objective(self.plan.recipe, self.plan.scale, self.device, compiled)
        self.validator = Validator(self.network, self.held_out, objective)
        self.stepper = Stepper(self.network, self.pool, objective, compiled)
        if isinstance(start, dict):
            for name, tensor in self.stepper.optimizer.state().items():
                tensor.copy_(start[name])

    def run(self, stop: threading.Event, report: Callable[[Standing, float], None]) -> None:
        plan, standing, stepper, pool = self.plan, self.standing, self.stepper, self.pool
        stride = 1 if self.device.type == "cpu" else 20  # steps between waits for the device
        checked, checked_at = standing.progress(plan), standing.seconds
        loaded, losses, stopping = None, [], False
        if not standing.log:
            self._check([])
        with ThreadPoolExecutor(1) as ahead:
            coming: Future[Round] = ahead.submit(pool.round, standing.step // pool.steps)
            while standing.progress(plan) < 1 and not stopping:
                began, first = time.monotonic(), standing.step
                if loaded != (number := standing.step // pool.steps):
                    stepper.load(coming.result())
                    began = time.monotonic() if loaded is None else began  # setting up is not training
                    loaded, coming = number, ahead.submit(pool.round, number + 1)
                end = min(first + stride, (number + 1) * pool.steps, plan.steps or math.inf)
                while standing.step < end:
                    stepper(standing.step, standing.progress(plan))
                    standing.step += 1
                    stepper.optimizer.renew_bases(standing.step)
                loss = stepper.take_loss() / (standing.step - first)
                loss, seconds, stopping = self._agree(loss, time.monotonic() - began, stop.is_set())
                standing.seconds += seconds
                losses.append(loss)

                progress = standing.progress(plan)
                due = (
                    int(progress * CHECKS) > int(checked * CHECKS)
                    or standing.seconds - checked_at > LONGEST_GAP
                )
                if due or not math.isfinite(loss):
                    self._check(losses)
                    checked, checked_at, losses = progress, standing.seconds, []
                elif stopping:
                    self._checkpoint()
                report(standing, loss)
            pool.workers.shutdown(cancel_futures=True)
        if standing.progress(plan) == 1 and stepper.rank == 0:
            add_int8(self.folder / RUN_WEIGHTS, pool, self.validator)

    def _agree(self, loss: float, seconds: float, stopping: bool) -> tuple[float, float, bool]:
        """Every process must keep the same clock, and stop at the same step."""
        if self.stepper.world == 1:
            return loss, seconds, stopping
        shared = torch.tensor([loss, seconds, stopping], device=self.device) / self.stepper.world
        distributed.all_reduce(shared)
        loss, seconds, votes = shared.tolist()
        return loss, seconds, votes > 0

    def _check(self, losses: list[float]) -> None:
        """Score the averaged weights, and store them if the objective prefers them."""
        plan, standing, optimizer = self.plan, self.standing, self.stepper.optimizer
        sound = math.isfinite(sum(losses)) and bool(
            optimizer.averaged.abs().max() < torch.finfo(torch.half).max
        )
        scores = self.validator.score(optimizer.averaged) if sound else {"psnr": -math.inf}
        if scores["psnr"] < max((row["psnr"] for row in standing.log), default=0) - COLLAPSE:
            raise SrupError(
                f"training diverged by step {standing.step}; {self.folder / RUN_WEIGHTS} keeps the last good "
                f"weights ({standing.best:.2f} dB). Try --tune lr={plan.recipe.lr / 4:g}"
            )
        row = {"step": standing.step, "minutes": round(standing.seconds / 60, 3)} | scores
        if keeps := self.stepper.objective.keeps(row, standing.log):
            standing.kept = len(standing.log)
        if keeps and self.stepper.rank == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            hardware = torch.cuda.get_device_name() if self.device.type == "cuda" else self.device.type
            story = {"recipe": asdict(plan.recipe), "pictures": len(self.pool.sources), "device": hardware}
            save(self.validator.network, self.folder / RUN_WEIGHTS, story | row | {"earlier": plan.earlier})
        if losses:
            row |= {"lr": float(f"{optimizer.rate:.4g}"), "loss": float(f"{sum(losses) / len(losses):.5g}")}
        standing.log.append(row)
        self._checkpoint()

    def _checkpoint(self) -> None:
        if self.stepper.rank == 0:
            save_checkpoint(self.folder, self.plan, self.standing, self.stepper.optimizer.state())


def train(
    plan: RunPlan,
    folder: Path,
    standing: Standing,
    start: Path | dict[str, Tensor] | None,
    *,
    device: str,
    compiled: bool,
    stop: threading.Event,
    report: Callable[[Standing, float], None],
) -> None:
    """Train until the budget is spent or `stop` is set. `start` is a weight file, or a checkpoint's state."""
    with _joined(device) as chosen, ThreadPoolExecutor(min(8, cores())) as workers:
        try:
            trainer = Trainer(plan, folder, standing, chosen, workers)
            trainer.prepare(start, compiled)
            trainer.run(stop, report)
        except torch.OutOfMemoryError as error:
            raise SrupError(f"{chosen} ran out of memory; lower the recipe's batch or crop") from error
        finally:
            workers.shutdown(cancel_futures=True)
