"""Semantic IDs: an item's text and place as a few tokens from frozen codebooks. Token 0 means "not given"."""

from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np

from tiffin.arrays import Floats, Ints
from tiffin.config.mbgr import MbgrConfig
from tiffin.errors import TiffinError
from tiffin.producers.mbgr.groups import unit_rows

SAMPLE = 32_768
"""The most vectors that a projection or a codebook is fitted on."""


@dataclass(frozen=True)
class Content:
    """What some items' semantic IDs are made from."""

    sentences: Floats
    """(distinct texts, sentence width)"""
    sentence: Ints
    """Each item's row of `sentences`, or -1."""
    position: Floats
    area_key: Ints


@dataclass(frozen=True)
class Tokenizer:
    """Text tokens, then place tokens from coarse to fine.

    Product quantisation is residual quantisation in which each codebook is zero outside its own slice, so `encode`
    need not know which was fitted.
    """

    mean: Floats
    projection: Floats
    """(sentence width, text tokens * token width)"""
    whitening: Floats
    """(sentence width, width), for the unquantised text vector."""
    text_books: Floats
    """(text tokens, codes, text tokens * token width)"""
    origin: Floats
    place_books: Floats
    """(place tokens, codes, 3), relative to `origin`. With areas in place of coordinates, only the shape counts."""

    @property
    def has_text(self) -> bool:
        return len(self.mean) > 0

    @property
    def has_coordinates(self) -> bool:
        return bool(self.origin.any())

    @classmethod
    def fit(cls, content: Content, config: MbgrConfig, seed: int) -> Self:
        random = np.random.default_rng(seed)
        located = np.unique(content.position[content.position.any(axis=1)], axis=0)
        place_tokens = config.place_tokens if len(located) or content.area_key.any() else 0
        text_tokens, token_width = config.tokens - place_tokens, config.width // config.tokens

        sentences = random.permutation(content.sentences)[:SAMPLE]
        mean, axes, variances = _principal_axes(sentences, config.width)
        whitening = axes / np.sqrt(variances + 0.3 * variances.mean())
        # Rotated, so that every token's slice holds a like share of the variance; scaled to a mean length of 1.
        kept = text_tokens * token_width
        rotation = np.linalg.qr(random.standard_normal((kept, kept), np.float32))[0]
        projection = axes[:, :kept] @ rotation / np.sqrt(variances[:kept].sum())
        remainder = (sentences - mean) @ projection
        text_books = np.zeros((text_tokens, config.codebook_size, projection.shape[1]), np.float32)
        for token, book in enumerate(text_books):
            part = (
                slice(token * token_width, (token + 1) * token_width) if config.quantiser == "product" else slice(None)
            )
            book[:, part] = _k_means(remainder[:, part], len(book), len(book), seed)
            remainder -= book[_nearest(remainder, book)]

        origin = located.mean(axis=0) if len(located) else np.zeros(3, np.float32)
        place_books = np.zeros((place_tokens, config.codebook_size, 3), np.float32)
        for token, book in enumerate(place_books):
            cells = round(len(book) ** ((token + 2) / (place_tokens + 1)))
            book[:] = _k_means(located - origin, cells, len(book), seed)
        return cls(mean, projection, whitening, text_books, origin, place_books)

    def encode(self, content: Content) -> Ints:
        """(items, tokens)"""
        text_codes = np.zeros((len(content.sentences) + 1, len(self.text_books)), np.int64)
        if len(content.sentences) and self.has_text:
            remainder = (content.sentences - self.mean) @ self.projection
            for token, book in enumerate(self.text_books):
                nearest = _nearest(remainder, book)
                text_codes[:-1, token] = nearest + 1
                remainder -= book[nearest]
        columns = [text_codes[content.sentence]]
        for token, book in enumerate(self.place_books):
            if self.has_coordinates:
                columns.append((_nearest(content.position - self.origin, book) + 1) * content.position.any(axis=1))
            else:
                columns.append((content.area_key // len(book) ** token % len(book) + 1) * (content.area_key > 0))
        return np.column_stack(columns)

    def meanings(self, content: Content) -> Floats:
        """(items, width) unit vectors of the texts, zero for none; of no width if the fitted catalogue had no text."""
        vectors = np.zeros((len(content.sentences) + 1, self.whitening.shape[1] if self.has_text else 0), np.float32)
        if len(content.sentences) and self.has_text:
            vectors[:-1] = unit_rows((content.sentences - self.mean) @ self.whitening)
        return vectors[content.sentence]

    def starting_embeddings(self, seed: int) -> Floats:
        """(tokens, codes + 1, token width), in which alike texts and nearby places start alike."""
        random = np.random.default_rng(seed)
        text_tokens, _, text_width = self.text_books.shape
        width = text_width // text_tokens
        books = [book[:, token * width : (token + 1) * width] for token, book in enumerate(self.text_books)]
        for book in self.place_books:
            # Random Fourier features of the cells, at a wavelength of a few cells.
            cells = np.unique(book, axis=0)
            spacing = np.median(faiss.knn(cells, cells, min(4, len(cells)))[0][:, -1]) ** 0.5 + 1e-3
            waves = book @ random.normal(0, 0.5 / spacing, (3, width)) + random.uniform(0, 2 * np.pi, width)
            books.append(np.cos(waves) * (2 / width / len(books)) ** 0.5 * self.has_coordinates)
        embeddings = np.pad(np.stack(books), ((0, 0), (1, 0), (0, 0)))
        return (embeddings + random.normal(0, 0.01, embeddings.shape)).astype(np.float32)


def codebook_figures(tokenizer: Tokenizer, content: Content, codes: Ints, model: str) -> dict[str, Any]:
    """Use per codebook, and items that share a whole semantic ID. Refuses codebooks that have collapsed."""
    text_tokens, size = tokenizer.text_books.shape[:2]
    used = [len(np.unique(column[column > 0])) for column in codes.T]
    texts = len(content.sentences)
    if max(used[:text_tokens]) < min(texts, size) / 8 - 1:
        raise TiffinError(
            f"MBGR's codebooks collapsed: {texts} distinct item texts use at most {max(used[:text_tokens])} of {size} "
            f'codes. The sentence model "{model}" cannot tell them apart. Set models.sentence to one that reads '
            "their language."
        )
    sharing = np.unique(codes, axis=0, return_counts=True)[1]
    return {
        "books": [
            {"kind": "text" if token < text_tokens else "place", "size": size, "used": count}
            for token, count in enumerate(used)
        ],
        "items": len(codes),
        "distinct_texts": texts,
        "distinct_ids": len(sharing),
        "collisions": float(sharing[sharing > 1].sum() / len(codes)),
        "largest_collision": int(sharing.max()),
    }


def _principal_axes(vectors: Floats, width: int) -> tuple[Floats, Floats, Floats]:
    """The centre, and the `width` strongest axes with their variances, padded where there are fewer."""
    count = max(len(vectors), 1)
    mean = vectors.sum(axis=0) / count
    variances, axes = np.linalg.eigh((vectors - mean).T @ (vectors - mean) / count)
    axes, variances = np.pad(axes[:, ::-1], ((0, 0), (0, width))), np.pad(variances[::-1], (0, width))
    # The floor keeps rounding noise from being blown up into structure.
    return mean, axes[:, :width], variances[:width].clip(min=1e-8)


def _k_means(vectors: Floats, clusters: int, rows: int, seed: int) -> Floats:
    """(rows, width): seeded centroids, repeated to fill the rows. Few vectors are their own centroids."""
    centroids = np.unique(vectors.round(3), axis=0)
    if len(centroids) > clusters:
        means = faiss.Kmeans(vectors.shape[1], clusters, niter=10, seed=seed, min_points_per_centroid=1)
        means.train(centroids)
        centroids = np.asarray(means.centroids)
    return np.resize(centroids, (rows, vectors.shape[1]))


def _nearest(vectors: Floats, book: Floats) -> Ints:
    """The first of the nearest codes."""
    distinct, first = np.unique(book, axis=0, return_index=True)
    return first[faiss.knn(np.ascontiguousarray(vectors), distinct, 1)[1][:, 0]]
