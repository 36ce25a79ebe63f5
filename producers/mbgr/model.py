"""Everything that `fit` freezes in a space."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from scipy import sparse

from tiffin.arrays import Floats, Ints, Texts
from tiffin.config.mbgr import MbgrConfig
from tiffin.features.job import Job
from tiffin.features.mbgr_score import Mix
from tiffin.producers.device import best_device
from tiffin.producers.mbgr.catalogue import Catalogue, numbers_in
from tiffin.producers.mbgr.collaborative import Neighbours
from tiffin.producers.mbgr.network import Items, Network
from tiffin.producers.mbgr.semantic_ids import Content, Tokenizer
from tiffin.producers.text import embed_sentences

WEIGHTS = "weights.safetensors"
NAMES = "businesses.json"


@dataclass(frozen=True)
class KnownItems:
    """The catalogue at the time of the fit."""

    item_key: Ints
    content_key: Ints
    codes: Ints
    meaning: Floats
    slot: Ints


@dataclass(frozen=True)
class Encoded:
    """A catalogue as a model reads it."""

    catalogue: Catalogue
    items: Items
    meaning: Floats

    def to(self, device: torch.device | str) -> Self:
        return replace(self, items=self.items.to(device))


@dataclass(frozen=True)
class Model:
    tokenizer: Tokenizer
    network: Network
    known: KnownItems
    neighbours: Neighbours
    mix: Mix
    search: Floats
    """The weights of the terms that Milvus searches."""
    businesses: Texts
    for_everyone: Ints
    """The businesses for which every user gets a vector, clicks there or not."""

    def business_numbers(self, businesses: Texts) -> torch.Tensor:
        """As the network numbers them; `ANY_BUSINESS` for those it never saw."""
        return self.tensor(numbers_in(self.businesses, businesses) + 1)

    def encode(self, catalogue: Catalogue, job: Job) -> Encoded:
        """Codes stay as fitted unless the item's text or place has changed. New items have no residual."""
        unchanged = numbers_in(self.known.content_key, catalogue.content_key)
        codes, meaning = self.known.codes[unchanged], self.known.meaning[unchanged]
        if len(fresh := np.flatnonzero(unchanged < 0)):
            content = read_content(catalogue, fresh, job)
            codes[fresh], meaning[fresh] = self.tokenizer.encode(content), self.tokenizer.meanings(content)
        number = numbers_in(self.known.item_key, catalogue.item_key)
        slot = np.where(number < 0, 0, self.known.slot[number])
        return Encoded(catalogue, Items(self.tensor(codes), self.tensor(slot)), meaning)

    def tensor(self, array: Ints) -> torch.Tensor:
        return torch.tensor(array, device=self.network.tokens.device)

    def save(self, folder: Path) -> None:
        parts = {
            "tokenizer": vars(self.tokenizer),
            "known": vars(self.known),
            "network": {name: weights.cpu().numpy() for name, weights in self.network.state_dict().items()},
            "model": {"mix": self.mix.pack(), "search": self.search, "for_everyone": self.for_everyone},
        } | {
            name: {"data": graph.data, "indices": graph.indices, "indptr": graph.indptr}
            for name, graph in vars(self.neighbours).items()
        }
        arrays = {
            f"{part}/{name}": np.ascontiguousarray(array) for part in parts for name, array in parts[part].items()
        }
        save_file(arrays, folder / WEIGHTS)
        (folder / NAMES).write_text(json.dumps(self.businesses.tolist()))

    @classmethod
    def load(cls, folder: Path, config: MbgrConfig) -> Self:
        parts: dict[str, dict[str, Ints]] = {}
        for key, array in load_file(folder / WEIGHTS).items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = array
        businesses = np.array(json.loads((folder / NAMES).read_text()), object)
        known = KnownItems(**parts["known"])
        network = Network(config, len(businesses), len(parts["network"]["biases.weight"]) - 1)
        network.load_state_dict({name: torch.from_numpy(array) for name, array in parts["network"].items()})
        graphs = (
            sparse.csr_array((graph["data"], graph["indices"], graph["indptr"]), shape=(len(known.slot),) * 2)
            for graph in (parts[field.name] for field in fields(Neighbours))
        )
        return cls(
            Tokenizer(**parts["tokenizer"]),
            network.to(best_device()).eval(),
            known,
            Neighbours(*graphs),
            Mix.unpack(parts["model"]["mix"]),
            parts["model"]["search"],
            businesses,
            parts["model"]["for_everyone"],
        )


def read_content(catalogue: Catalogue, items: Ints, job: Job) -> Content:
    """Embed the items' distinct texts."""
    texts = np.array(sorted(set(catalogue.text[items]) - {""}), object)
    sentences = np.zeros((0, 0), np.float32)
    if len(texts):
        sentences = embed_sentences(texts.tolist(), job.config.models, job.cache, job.folder, job.ray)
    return Content(
        sentences,
        numbers_in(texts, catalogue.text[items]),
        catalogue.position[items],
        catalogue.group_keys["area"][items],
    )
