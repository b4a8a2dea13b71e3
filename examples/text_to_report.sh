#!/bin/sh
# From a table of biographies to an eraser and its audit. It needs the `text` extra.
#     sh examples/text_to_report.sh bios.csv [FLAGS FOR THE FIT]
# The table has the columns text, profession, gender and split. It stops if the fit does not pass its own audit.
set -e
columns="--attribute gender --task profession --conditional --split-column split"

efface encode "$1" --text text --model sentence-transformers/all-MiniLM-L6-v2 -o bios.parquet
shift
efface fit bios.parquet $columns "$@" -o gender.safetensors
efface audit bios.parquet $columns --eraser gender.safetensors -o audit.html
