"""`--help`, with each command's flags under headings. Those that no heading names come first."""

from typing import Any

from efface.cli.options import StrictCommand

HEADINGS = {
    "Rows and labels": (
        "labels id_column split_column group_column conditional attribute_type separate describe vectors max_rows"
    ),
    "Search": "goal queries match_column query_column qrels",
    "Tuning": (
        "reference head min_task min_neighbours time_limit single_pass preset settings certified normalize "
        "erased_vectors batches pooling prompt route max_length"
    ),
    "Running": "seed seeds batch_size device ray",
    "Reading files": "encoding separator quoting header_row decimal sheet files unpack_bits",
}


class GroupedCommand(StrictCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        heading_of = {name: heading for heading, names in HEADINGS.items() for name in names.split()}
        if any(parameter.name == "describe" for parameter in parameters):
            heading_of["model"] = heading_of["describe"]
        groups: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", "Options", *HEADINGS)}
        for parameter in parameters:
            if record := parameter.get_help_record(ctx):
                is_option = parameter.param_type_name == "option"
                groups[heading_of.get(parameter.name or "", "Options") if is_option else "Arguments"].append(
                    record
                )
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
