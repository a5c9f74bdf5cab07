"""The ensemble's members, and the blend of them. `member.py` says what a member is."""

from . import boosting, linear, network
from .member import Member

OWN_MEMBERS: dict[str, Member] = {
    "network": network,
    "boosting": boosting,
    "linear": linear,
}
