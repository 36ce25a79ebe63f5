"""CCE's views as ranker inputs."""

import numpy as np

from tiffin.arrays import Floats
from tiffin.features.batch import Batch, Features
from tiffin.features.owners import per_candidate
from tiffin.stores import Source

STORES, AREAS, USERS = "cce_store", "cce_area", "cce_user"


def cce_features(batch: Batch, source: Source) -> Features:
    """The candidate's vector, the user's and the request's area's, and how well the candidate suits each of them."""
    stores = source.lookup(STORES, batch.timestamp, item_id=batch.item_id)
    candidates = stores.take("vector")
    features = Features(candidate={"cce_store": candidates, "cce_store_missing": stores.missing.astype(np.float32)})

    def against_candidates(vectors: Floats) -> Floats:
        return np.vecdot(per_candidate(vectors, batch.request), candidates)

    for view, key in ((USERS, "user_id"), (AREAS, "area_id")):
        if source.has(view):
            found = source.lookup(view, batch.requests.timestamp, **{key: getattr(batch.requests, key)})
            vectors = found.take("vector")
            lengths = np.sqrt(np.vecdot(vectors, vectors))[:, None]
            features.request |= {view: vectors, f"{view}_missing": found.missing.astype(np.float32)}
            features.candidate[f"{view}_store_cosine"] = against_candidates(vectors / np.maximum(lengths, 1e-6))
            features.candidate[f"{view}_store_taste"] = against_candidates(found.take("taste"))
    return features
