"""The fingerprints in a queue's records, from schema 1 to schema 2."""

from hashlib import blake2b


def upgrade_fingerprints(sums: list[int]) -> list[int]:
    """Seal each row's signed 64-bit sum over its cells, which could be solved for them."""
    sealed = []
    for total in sums:
        digest = blake2b(total.to_bytes(8, "little", signed=True), digest_size=4).digest()
        sealed.append(int.from_bytes(digest, "little"))
    return sealed
