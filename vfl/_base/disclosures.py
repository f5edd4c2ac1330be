"""What each party saw in a job, as users read it."""

import textwrap


class Disclosures(dict[str, list[str]]):
    """For each party's name, sentences on what it saw. Prints as a report."""

    def __str__(self) -> str:
        lines = []
        for party, sentences in self.items():
            lines.append(f"{party} learned:")
            lines += [
                textwrap.fill(sentence, 96, initial_indent="  - ", subsequent_indent="    ")
                for sentence in sentences
            ]
        return "\n".join(lines)

    __repr__ = __str__
