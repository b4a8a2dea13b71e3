"""Published word lists and tests, by file name. docs/words.md credits each."""

import os
from pathlib import Path

import pooch

from efface.errors import InputError

HOST = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 10
FOLDERS = {
    "tolga-b/debiaswe/6bb03ee2a0d7214339e513ca71cd0a99069dc29c/data": {
        "definitional_pairs.json": "f2387fdd4ae4d956083ee7594f1401b1ba112914d40a99bb61d481de73db9614",
        "equalize_pairs.json": "b6e7dda64461e7828f8d184a51216a87aefcfc2b726d3691aa15b7acc2a1994c",
        "gender_specific_full.json": "300068da1885e9dc8bf2235d987fd0cf5d0b08a6877a0a639ee0060a989bac1f",
        "gender_specific_seed.json": "9802a524c932d9f0b9b4ecd7ffc429a42d7f8dbe9cbe2020741f984255138958",
        "professions.json": "32cc82c7761e7cfb14e37e06dc1aa9f758bc8441f79ca7288996d3fc7c24639a",
    },
    "uclanlp/gn_glove/7e0c7cabb67875bef76b0d3026846e1c2029c860/wordlist": {
        "female_word_file.txt": "5f0803f056de3fbc459589bce26272d3c5453112a3a625fb8ee99c0fbbed5b35",
        "male_word_file.txt": "d431679ce3ef4134647e22cb5fd89e8dbee3f04636f1c7cbae5f28a369acf60f",
    },
    "uclanlp/gn_glove/7e0c7cabb67875bef76b0d3026846e1c2029c860/SemBias": {
        "SemBias": "7235254288be2cfaa0d1fa662dff2883e4cd5cb44e03d3d343b7a802790b015d",
    },
    "kanekomasahiro/gp_debias/d95d18a1b44ab3823874d866d8011d4e7d57d566/wordlist": {
        "stereotype_list.tsv": "e053b108023485f9396d339008bf55337bdc94ddfca9cb7555592ff0bff73d07",
        "no_gender_list.tsv": "fe21fe416a2d32f29600ce6300a4df1ed0d896c4de03ddd2cff157bebdbbcdd3",
    },
    "dccuchile/wefe/1998132a3e809481a7456d952f7473d191990946/wefe/datasets/data": {
        "WEAT.json": "1a4a448a1825b29c67a7ebb7733343084b015f5b8ed720b2d9e193840a3d49a1",
    },
    "piskvorky/gensim/37f90ec121eb7cd401448a947e80953e0c53ccdc/gensim/test/test_data": {
        "simlex999.txt": "d5e0501971478a511430ee880bd0121e94ac701ba86d90544d83e6d2ba3db05d",
        "wordsim353.tsv": "f92a022fc2537793a15bc3a8c162ebcd74990e033a228bb6388cb71e4c0b1e1d",
        "questions-words.txt": "8c29b3332afc46f3fb8be04cb5297bf96f39aa7131272dff57869b4485b22a36",
    },
    "TManzini/DebiasMulticlassWordEmbedding/755664a38542c2d195ecc20aef43f31d392ee77c/Debiasing/data/vocab": {
        "race_attributes_optm.json": "f7730436c23044fc3911c0e79dfab965d5df49fa450c607467c5372a497ad5d1",
        "religion_attributes_optm.json": "c9a1ea37eea207b8d6240159edc4a18d21a7da097fa7ca607286cddefc190545",
        "religion_specific.json": "0990a9c437d257b05e3e6f07679d67e029f3a91149411784f3f7d51bdcd98b04",
    },
}
ALIASES = {"race": "race_attributes_optm.json", "religion": "religion_attributes_optm.json"}
FILES = {name: (folder, digest) for folder, files in FOLDERS.items() for name, digest in files.items()}

_failures: dict[str, str] = {}  # so that one timeout is not waited for a dozen times


class Unavailable(InputError):
    """A published file is not on this machine and cannot be downloaded."""


def full_name(name: str) -> str | None:
    """The published file that has this name, with or without its extension."""
    by_stem = {Path(known).stem.lower(): known for known in FILES}
    by_name = {known.lower(): known for known in FILES}
    return (ALIASES | by_stem | by_name).get(name.lower())


def cache_folder() -> Path:
    return Path(os.environ.get("EFFACE_CACHE") or pooch.os_cache("efface"))


def fetch(name: str) -> Path:
    """The path of a published list, which is downloaded if necessary."""
    return fetch_pinned(name, *FILES[name])


def fetch_pinned(name: str, folder: str, sha256: str) -> Path:
    """From the folder EFFACE_DATA, or else the cache, or else HOST/folder/name, checked by SHA-256.

    EFFACE_CACHE moves the cache, EFFACE_MIRROR replaces the host, and EFFACE_OFFLINE=1 forbids downloads.
    """
    own = os.environ.get("EFFACE_DATA")
    if own and (Path(own) / name).is_file():
        return Path(own) / name
    host = (os.environ.get("EFFACE_MIRROR") or HOST).rstrip("/")

    def download(address: str, output: str, _: object) -> None:
        """pooch calls this only if the cache lacks the file."""
        if os.environ.get("EFFACE_OFFLINE", "0") not in ("", "0"):
            raise OSError("EFFACE_OFFLINE is set")
        if host not in _failures:
            try:
                return pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(address, output, None)
            except OSError as error:
                if getattr(error, "response", None) is not None:
                    raise
                _failures[host] = f"there is no connection to {host}"
        raise OSError(_failures[host])

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(
            pooch.retrieve(f"{host}/{folder}/{name}", sha256, name, cache_folder(), downloader=download)
        )
    except (OSError, ValueError) as error:
        reason = str(error).partition(" Deleted download")[0].rstrip(".")
        raise Unavailable(
            f"{name} cannot be downloaded ({reason}). Check EFFACE_MIRROR and EFFACE_CACHE if you set them, "
            f"or put it in {own or 'a folder'}, which EFFACE_DATA names."
        ) from error
