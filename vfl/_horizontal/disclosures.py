"""What each side of a horizontal job saw."""

from vfl._horizontal.jobs import COORDINATOR
from vfl._horizontal.protocol import Coordinator


def horizontal_disclosures(
    coordinator: Coordinator, schema: str, sums: str
) -> dict[str, list[str]]:
    """`schema` is what each party tells in the clear, and `sums` what is added up."""
    join, names = coordinator.join, coordinator.names
    holder, fewest = names[join.key_holder], join.threshold
    seen = [f"From each party, with no protection: {schema}.", f"Sums over the parties: {sums}."]
    if join.aggregation == "plain":
        seen.append("Each party's own term of every sum, since the sums were plain.")
    elif join.aggregation == "secure":
        seen.append(
            f"Of one party's term, only a masked copy. No sum of fewer than {fewest} parties could "
            "be opened"
            + (
                "."
                if coordinator.hid_terms
                else ", unless it lied about dropouts with a party's help."
            )
        )
    else:
        seen.append(
            f"Of one party's term, only ciphertexts under {holder}'s key. Each sum had at least "
            f"{fewest} parties. With {holder}'s help, it could have read them all."
        )
    if fewest < 3 and join.aggregation != "plain":
        seen.append("From a sum of two parties, either can work out the other's term.")
    if coordinator.clients.lost:
        lost = " and ".join(names[member] for member in coordinator.clients.lost)
        seen.append(f"Sums with and without {lost}, whose difference is close to what was lost.")
    if budget := join.budget:
        honest = coordinator.honest
        whose = "Each party's own noise" if honest == 1 else f"The noise of any {honest} parties"
        unit = "one row" if budget.level == "record" else "all the data of one party"
        seen.append(
            f"Every sum had noise. Together they hide {unit}, with epsilon "
            f"{coordinator.epsilon:.3g} and delta {budget.delta:g}. {whose} is enough for that."
        )
    else:
        seen.append("The sums were exact, so a rare value or an outlier can show through them.")

    if join.announced:
        seen.append(
            "That each party's loss, with any class weights, is its own. No budget covers weights "
            "that a party computed from its labels."
        )

    disclosures = {COORDINATOR: seen}
    for name in names:
        disclosures[name] = [
            "The settings, who took part in each round, and the model in each round that it was "
            "in. The sums can be worked out from those models."
        ]
        if join.announced:
            disclosures[name].append(
                "The coordinator's layers, and its loss with any class weights."
            )
    if join.encrypted:
        disclosures[holder].append("Every sum, which it decrypted. It saw no single party's term.")
    return disclosures
