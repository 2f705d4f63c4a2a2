"""From canopies to clusters: k-means, EM, agglomerative merging and lasting ids. No I/O."""
