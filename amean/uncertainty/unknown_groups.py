"""Group the images of unknown classes, so that each candidate class can be shown by itself."""

import numpy as np

_MAX_IMAGE_COUNT = 3000
_MAX_GROUP_COUNT = 12
_MAX_COSINE_DISTANCE = 0.75


def cluster_unknown_images(embeddings: np.ndarray) -> list[np.ndarray]:
    """Indices of the largest average-linkage clusters of up to 3,000 unit-length `embeddings`."""
    if len(embeddings) < 2:
        return [np.arange(1)] * len(embeddings)
    if not embeddings.shape[1]:
        return []
    from scipy.cluster.hierarchy import fcluster, linkage

    indices = np.random.default_rng(0).permutation(len(embeddings))[:_MAX_IMAGE_COUNT]
    # For unit vectors, the squared Euclidean distance is twice the cosine distance.
    tree = linkage(embeddings[indices], "average", "sqeuclidean")
    cluster_ids = fcluster(tree, 2 * _MAX_COSINE_DISTANCE, "distance")
    groups = [indices[cluster_ids == cluster_id] for cluster_id in np.unique(cluster_ids)]
    return sorted(groups, key=len, reverse=True)[:_MAX_GROUP_COUNT]
