"""Published word lists and tests, by file name. docs/words.md credits each."""

import os
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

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

_unreachable: set[str] = set()  # so that one timeout is not waited for a dozen times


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
    cached = cache_folder() / name
    if os.access(cached, os.R_OK) and cached.is_file() and pooch.file_hash(cached) == sha256:
        return cached
    problem = _setup_problem() or _download(f"{folder}/{name}", sha256, cached)
    if problem is None:
        return cached
    remedy = "Put it in a folder that EFFACE_DATA names."
    if own:
        remedy = f"EFFACE_DATA ({own}) {'lacks it' if Path(own).is_dir() else 'is not a folder'}."
    raise Unavailable(f"{name} cannot be downloaded: {problem}. {remedy}")


def _host() -> str:
    return (os.environ.get("EFFACE_MIRROR") or HOST).rstrip("/")


def _setup_problem() -> str | None:
    """Why the environment rules out a download, if it does."""
    if os.environ.get("EFFACE_OFFLINE", "0") not in ("", "0"):
        return "EFFACE_OFFLINE is set"
    if not _is_web_address(_host()):
        return f"EFFACE_MIRROR must be an address such as https://host/path, not {_host()!r}"
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        return f"the cache folder {cache_folder()} is not writable ({error.strerror}), so change EFFACE_CACHE"
    return None


def _is_web_address(text: str) -> bool:
    try:
        address = urlsplit(text)
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:  # such as a port that is not a number
        return False


def _download(address: str, sha256: str, destination: Path) -> str | None:
    """Why the download failed, or None."""
    import requests  # pooch's own HTTP client, which is slow to import

    host = _host()
    server = host if host == HOST else f"EFFACE_MIRROR ({host})"
    if host in _unreachable:
        return f"there is no connection to {server}"
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    try:
        pooch.retrieve(
            f"{host}/{address}", sha256, destination.name, destination.parent, downloader=downloader
        )
    except requests.HTTPError as error:
        return f"{server} answered {getattr(error.response, 'status_code', 'with an error')}"
    except requests.RequestException:
        _unreachable.add(host)
        return f"there is no connection to {server}"
    except OSError as error:
        return f"it cannot be written to the cache folder {destination.parent} ({error.strerror})"
    except ValueError:
        return f"{server} sent a file with the wrong checksum"
    return None
