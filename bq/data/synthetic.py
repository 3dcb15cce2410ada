"""A seeded corpus of short synthetic reports, which needs no download.

A summary rewords facts that are scattered over its report, among sentences that do not matter.
"""

import random
from collections.abc import Iterator
from typing import NamedTuple

from bq.data.readers import Row


class Kind(NamedTuple):
    """Each fact has several wordings, separated by `|`. So do the values of a slot."""

    facts: tuple[str, ...]
    summary: str
    slots: dict[str, str]


SLOTS = {
    "city": "Auckland|Berlin|Cairo|Denver|Dublin|Lima|Lisbon|Madrid|Nairobi|Oslo|Perth|Seoul",
    "day": "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday",
    "count": "two|three|four|five|six|seven|eight|nine",
}
KINDS = (
    Kind(
        facts=(
            "Users could not reach the {service} service.|Requests to the {service} service timed out.",
            "The first alarm came from the {city} site.|Only the {city} site was affected.",
            "The trouble lasted {count} hours.|Everything was back after {count} hours.",
            "The cause was a faulty {part}.|The fault was traced to a worn {part}.",
        ),
        summary="The {service} service in {city} failed for {count} hours.\nEngineers blamed a {part}.",
        slots={
            "service": "billing|search|login|storage|email|payment|booking|video",
            "part": "router|cable|disk|battery|switch|fan",
        },
    ),
    Kind(
        facts=(
            "The crates were full of {goods}.|The order was for {goods}.",
            "The load was bound for {city}.|The buyer has a warehouse in {city}.",
            "It came in {count} days behind schedule.|The wait grew by {count} days.",
            "The carrier pointed to a {obstacle}.|A {obstacle} closed the usual route.",
        ),
        summary="A {obstacle} delayed a shipment of {goods}.\nIt reached {city} {count} days late.",
        slots={
            "goods": "coffee|timber|steel|cotton|rice|paper|glass|wool",
            "obstacle": "storm|strike|flood|fire|landslide|blizzard",
        },
    ),
    Kind(
        facts=(
            "The visit took place on {day}.|The checks were done on {day}.",
            "The inspection covered the main {place}.|The team walked through the old {place}.",
            "The building stands in {city}.|The owners are based in {city}.",
            "The worst problem was the {defect}.|Most of the notes concern the {defect}.",
        ),
        summary="Inspectors visited a {place} in {city} on {day}.\nThey want the {defect} repaired.",
        slots={
            "place": "bakery|school|hotel|library|factory|museum|clinic|theater",
            "defect": "roof|wiring|boiler|stairs|windows|drains",
        },
    ),
    Kind(
        facts=(
            "The council of {city} held a vote.|The vote was taken at the town hall of {city}.",
            "The plan is for a new {project}.|Members backed the proposed {project}.",
            "The budget is {count} million dollars.|The work should cost {count} million dollars.",
            "Building is due to begin in {month}.|The contract runs from {month}.",
        ),
        summary="{city} will spend {count} million dollars on a {project}.\nConstruction starts in {month}.",
        slots={
            "project": "bridge|park|tunnel|stadium|harbor|hospital|market|station",
            "month": "January|February|April|June|July|September|October|November",
        },
    ),
)
OPENINGS = (
    "This report was filed by the regional office.",
    "Here are the notes from the weekly review.",
    "Staff asked for a written record.",
    "The following details have been confirmed.",
    "A short update went out this morning.",
)
ASIDES = (
    "Nobody was hurt.",
    "A longer review will follow.",
    "The phones were busy all afternoon.",
    "Questions can go to the front desk.",
    "The meeting ran longer than planned.",
    "Copies are kept in the archive.",
    "Last year was much quieter.",
    "The press has not called yet.",
)


def reports(rows: int, seed: int) -> Iterator[Row]:
    rng = random.Random(seed)
    for number in range(1, rows + 1):
        kind = rng.choice(KINDS)
        values = {slot: rng.choice(options.split("|")) for slot, options in (SLOTS | kind.slots).items()}
        sentences = [rng.choice(fact.split("|")) for fact in kind.facts] + rng.sample(ASIDES, rng.randint(1, 2))
        rng.shuffle(sentences)
        document = " ".join([rng.choice(OPENINGS), *sentences]).format(**values)
        yield Row(f"synthetic row {number}", None, document, kind.summary.format(**values))
