"""Facts about a kernel, the five analyses, and the plans that the rewrites carry out."""
