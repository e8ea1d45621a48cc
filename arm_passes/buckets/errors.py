"""What can go wrong while making or using buckets."""


class BucketError(RuntimeError):
    """The bucket whose input ``shapes`` are given did not become a delegated method."""

    def __init__(self, message: str, shapes: dict[str, tuple[int, ...]] | None = None) -> None:
        super().__init__(message)
        self.shapes = shapes


class ManifestError(ValueError):
    """A manifest is damaged, of another version, or belongs to another ``.pte``."""


class NoBucketError(ValueError):
    """No bucket has exactly the shapes of the inputs."""
