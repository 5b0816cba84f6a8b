"""The stored form of a run's column roles and of its target.

The data package imports pandas, so it is imported only to decode: reading a run needs just the stored forms.
"""

from typing import TYPE_CHECKING

from msgspec import UNSET, Struct, UnsetType, field

if TYPE_CHECKING:
    from mogecash.data.roles import Roles
    from mogecash.data.target import Target


class StoredTarget(Struct, frozen=True, kw_only=True):
    """The stored form of a Target."""

    name: str
    favorable: str = field(name="favourable")
    unfavorable: str = field(name="unfavourable")
    favorable_classes: tuple[str, ...] = field(default=(), name="favourable_classes")
    unfavorable_classes: tuple[str, ...] = field(default=(), name="unfavourable_classes")
    is_comparison: bool = field(default=False, name="compares")
    is_positive_label_explicit: bool = field(default=True, name="stated")


class StoredEstimatedGrouping(Struct, frozen=True, kw_only=True):
    """The stored form of an EstimatedGrouping."""

    name: str
    columns: tuple[str, ...]
    scale: float
    has_remainder: bool


class StoredRoles(Struct, frozen=True, kw_only=True):
    """The stored form of Roles. A default is what an earlier format meant by leaving the key out."""

    target: StoredTarget
    protected: tuple[str, ...]
    audit: tuple[str, ...]
    features: tuple[str, ...]
    excluded_columns: dict[str, str] = field(name="left_out")
    group_by: str | None
    incumbent: str | None
    binned_columns: tuple[str, ...] = field(default=(), name="banded")
    merged_categories: dict[str, tuple[str, ...]] = field(default_factory=dict, name="merged")
    proxies: dict[str, dict[str, float]] = field(default_factory=dict)
    group_conditions: dict[str, str] = field(default_factory=dict, name="tests")
    weight: str | None = None
    split_by: str | None = None
    disclosures: dict[str, str] = field(default_factory=dict)
    missing_codes: dict[str, tuple[float, ...]] = field(default_factory=dict)
    missing_labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    is_split_by_person: bool = True
    estimated_groupings: tuple[StoredEstimatedGrouping, ...] | UnsetType = UNSET

    @property
    def protected_names(self) -> list[str]:
        """The protected columns, then the attributes whose groups are estimated."""
        return [
            *self.protected,
            *(f"{grouping.name} (estimated)" for grouping in self.estimated_groupings or ()),
        ]


def encode_target(target: "Target") -> StoredTarget:
    """Return the stored form of `target`."""
    return StoredTarget(
        name=target.name,
        favorable=target.positive_label,
        unfavorable=target.negative_label,
        favorable_classes=target.positive_classes,
        unfavorable_classes=target.negative_classes,
        is_comparison=target.is_comparison,
        is_positive_label_explicit=target.is_positive_label_explicit,
    )


def decode_target(stored: StoredTarget) -> "Target":
    """Return the Target that `stored` holds."""
    from mogecash.data.target import Target

    return Target(
        name=stored.name,
        positive_label=stored.favorable,
        negative_label=stored.unfavorable,
        positive_classes=stored.favorable_classes,
        negative_classes=stored.unfavorable_classes,
        is_comparison=stored.is_comparison,
        is_positive_label_explicit=stored.is_positive_label_explicit,
    )


def encode_roles(roles: "Roles") -> StoredRoles:
    """Return the stored form of `roles`."""
    return StoredRoles(
        target=encode_target(roles.target),
        protected=roles.protected,
        audit=roles.audit,
        features=roles.features,
        excluded_columns=roles.excluded_columns,
        group_by=roles.group_by,
        incumbent=roles.incumbent,
        binned_columns=roles.binned_columns,
        merged_categories=roles.merged_categories,
        proxies=roles.proxies,
        group_conditions=roles.comparisons,
        weight=roles.weight,
        split_by=roles.split_by,
        disclosures=roles.disclosures,
        missing_codes=roles.missing_codes,
        missing_labels=roles.missing_labels,
        is_split_by_person=roles.is_split_by_subject,
        estimated_groupings=tuple(
            StoredEstimatedGrouping(
                name=grouping.name,
                columns=grouping.columns,
                scale=grouping.scale,
                has_remainder=grouping.has_remainder,
            )
            for grouping in roles.estimated_groupings
        )
        or UNSET,
    )


def decode_roles(stored: StoredRoles) -> "Roles":
    """Return the Roles that `stored` holds."""
    from mogecash.data.estimated_groups import EstimatedGrouping
    from mogecash.data.roles import Roles

    return Roles(
        target=decode_target(stored.target),
        protected=stored.protected,
        audit=stored.audit,
        features=stored.features,
        excluded_columns=stored.excluded_columns,
        group_by=stored.group_by,
        incumbent=stored.incumbent,
        binned_columns=stored.binned_columns,
        merged_categories=stored.merged_categories,
        proxies=stored.proxies,
        comparisons=stored.group_conditions,
        weight=stored.weight,
        split_by=stored.split_by,
        disclosures=stored.disclosures,
        missing_codes=stored.missing_codes,
        missing_labels=stored.missing_labels,
        is_split_by_subject=stored.is_split_by_person,
        estimated_groupings=tuple(
            EstimatedGrouping(grouping.name, grouping.columns, grouping.scale, grouping.has_remainder)
            for grouping in stored.estimated_groupings or ()
        ),
    )
