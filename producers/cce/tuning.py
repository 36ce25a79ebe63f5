"""Area-level supervision (GCRank, Algorithm 2, lines 1-9): LoRA, with the loss on the answer alone."""

from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiffin.config.language import CceConfig
from tiffin.features.job import Job
from tiffin.files import staged
from tiffin.producers.cce.prompts import CUE, PREFIX, Prompts
from tiffin.producers.text.language import ADAPTER, LanguageModel, with_lora
from tiffin.progress import track

MIN_AREAS = 4
HELD_OUT = 0.2
"""The share of areas kept from training, and the tokens spent on them as a share of the budget."""
BATCH = 4
SHORT_SAMPLE = 40
"""Tokens. Says how many samples could fit a budget, before any is tokenised."""
IGNORED = -100


class Sample(NamedTuple):
    question: list[int]
    answer: list[int]


def fine_tune(job: Job, prompts: Prompts, frozen: LanguageModel) -> dict[str, Any]:
    """Leave an adapter in `job.folder` if it states held-out areas' profiles better than the frozen model."""
    config = job.config.cce
    if not config.tuning_tokens:
        return {"tuned": False, "reason": "cce.tuning_tokens is 0"}
    labels = prompts.crowds.labels()
    if len(labels) < MIN_AREAS:
        reason = f"fine-tuning needs {MIN_AREAS} areas with {config.min_group} people each; the log has {len(labels)}"
        return {"tuned": False, "reason": reason}

    most = config.tuning_tokens // SHORT_SAMPLE + 1
    drawn = prompts.crowds.samples(count=most // len(labels) + 2, seed=job.seed)
    rng = np.random.default_rng(job.seed)
    held_out = set(rng.choice(list(labels), max(1, round(HELD_OUT * len(labels))), replace=False).tolist())
    texts: dict[bool, list[tuple[str, str, str]]] = {False: [], True: []}
    for key in rng.permutation(list(drawn)).tolist():
        area = key.split(" ", 1)[1]
        texts[area in held_out].append((area, prompts.area(drawn[key]) + CUE, prompts.label(labels[area])))
    training = _within(texts[False][:most], config.tuning_tokens, frozen)
    checking = _within(texts[True][:most], max(HELD_OUT * config.tuning_tokens, 1000), frozen)
    if not (training and checking):
        return {"tuned": False, "reason": "the log and cce.tuning_tokens leave no sample to train or to check on"}

    from peft import get_peft_model_state_dict

    model = frozen.load()
    frozen_loss = _mean_loss(model, checking)
    with torch.random.fork_rng():
        torch.manual_seed(job.seed)
        model = with_lora(model, config.lora_rank)
        _train(model, training, config)
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    tuned_loss = _mean_loss(model.merge_and_unload(), checking)
    helps = tuned_loss < frozen_loss
    if helps:
        with staged(job.folder / ADAPTER) as draft:
            save_file(weights, draft)
    return {
        "tuned": helps,
        "reason": f"the held-out areas' loss {'fell' if helps else 'did not fall'}",
        "frozen_loss": frozen_loss,
        "tuned_loss": tuned_loss if np.isfinite(tuned_loss) else None,
        "training_areas": len({area for area, _, _ in texts[False][: len(training)]}),
        "held_out_areas": len({area for area, _, _ in texts[True][: len(checking)]}),
        "samples": len(training),
        "tuning_tokens": sum(len(question + answer) for question, answer in training),
    }


def answer_loss(model: Any, samples: list[Sample]) -> Tensor:
    """Mean cross-entropy of the answers' tokens. Padding follows the text, where a causal model cannot see it."""
    tokens = pad_sequence([torch.tensor(question + answer) for question, answer in samples], batch_first=True)
    targets = [torch.tensor([IGNORED] * len(question) + answer) for question, answer in samples]
    labels = pad_sequence(targets, batch_first=True, padding_value=IGNORED)
    return model(input_ids=tokens.to(model.device), labels=labels.to(model.device), use_cache=False).loss


def _within(texts: list[tuple[str, str, str]], budget: float, model: LanguageModel) -> list[Sample]:
    """The first of the (area, question, answer) triples that fit the budget."""
    head, questions = model.tokenize(PREFIX, [question for _, question, _ in texts])
    _, answers = model.tokenize(PREFIX, [answer for _, _, answer in texts])
    samples = [Sample(head + question, answer) for question, answer in zip(questions, answers, strict=True)]
    spent = np.cumsum([len(question + answer) for question, answer in samples])
    return samples[: np.searchsorted(spent, budget, side="right")]


def _batches(samples: list[Sample]) -> list[list[Sample]]:
    """Of like lengths, to pad little."""
    ordered = sorted(samples, key=lambda sample: len(sample.question + sample.answer))
    return [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]


@torch.no_grad()
def _mean_loss(model: Any, samples: list[Sample]) -> float:
    batches = _batches(samples)
    sizes = [sum(len(sample.answer) for sample in batch) for batch in batches]
    return float(np.average([answer_loss(model, batch).item() for batch in batches], weights=sizes))


def _train(model: Any, samples: list[Sample], config: CceConfig) -> None:
    batches = _batches(samples)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(trained, config.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.1, len(batches))
    for index in track(torch.randperm(len(batches)).tolist(), "Fine-tuning on areas"):
        with torch.autocast(model.device.type, torch.bfloat16, enabled=model.dtype == torch.bfloat16):
            loss = answer_loss(model, batches[index])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
