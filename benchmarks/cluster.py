"""`apply` on two Ray nodes, from and to S3, with a node killed midway: python -m benchmarks.cluster

The nodes and the S3 server, which is moto's, listen on loopback only. It needs the `interop` extra.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

import efface
from efface._utils.paths import list_files, locate
from efface.integrations.ray import LOCAL_ENVIRONMENT, LOOPBACK

N_FILES, ROWS_PER_FILE, DIMENSION = 24, 4000, 64


def wait_until(condition: Callable[[], object], what: str, seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Timed out waiting for {what}.")
        time.sleep(0.2)


@contextmanager
def s3_server() -> Iterator[fs.FileSystem]:
    """Start moto, and point this process and its children at it."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{LOOPBACK}:{port}",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_REGION="us-east-1",
    )

    def is_listening() -> bool:
        with socket.socket() as client:
            return client.connect_ex((LOOPBACK, port)) == 0

    command = [sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_listening, "moto")
            yield fs.S3FileSystem(
                endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True
            )
        finally:
            server.terminate()


def apply_and_kill_a_node(eraser: Path) -> int:
    """Return the number of files that were done when the node died."""
    os.environ.update(LOCAL_ENVIRONMENT)
    import ray
    from ray.cluster_utils import Cluster

    def n_done() -> int:
        return sum(
            name.endswith(".parquet") for name in list_files(locate("s3://vectors/.erased.unfinished"))
        )

    node = {"num_cpus": 1, "node_ip_address": LOOPBACK, "object_store_memory": 200 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        victim = cluster.add_node(**node)
        ray.init(cluster.address, _node_ip_address=LOOPBACK, logging_level="ERROR", log_to_driver=False)
        arguments = ["apply", str(eraser), "s3://vectors/raw", "-o", "s3://vectors/erased"]
        job = subprocess.Popen([sys.executable, "-m", "efface", *arguments, "--ray", cluster.address])
        try:
            # No CPU is free, so the node is killed in the middle of a task.
            wait_until(lambda: n_done() >= 4 and not ray.available_resources().get("CPU"), "busy nodes")
            cluster.remove_node(victim, allow_graceful=False)
            done = n_done()
            if job.wait(300) or done == N_FILES:
                sys.exit(f"apply exited with {job.returncode}, and {done} files were done before the kill.")
        finally:
            job.kill()
        return done
    finally:
        ray.shutdown()
        cluster.shutdown()


def main() -> None:
    X = np.random.default_rng(0).standard_normal((N_FILES * ROWS_PER_FILE, DIMENSION), np.float32)
    eraser = efface.LEACE().fit(X, sensitive_features=X[:, 0] > 0).eraser_
    table = pa.table({"id": np.arange(len(X)), "v": pa.FixedSizeListArray.from_arrays(X.ravel(), DIMENSION)})
    with s3_server() as store, tempfile.TemporaryDirectory() as folder:
        store.create_dir("vectors")
        for number in range(N_FILES):
            part = table.slice(number * ROWS_PER_FILE, ROWS_PER_FILE)
            pq.write_table(part, f"vectors/raw/{number:02}.parquet", filesystem=store)
        eraser.save(Path(folder, "eraser"))
        done = apply_and_kill_a_node(Path(folder, "eraser"))
        erased = pq.read_table("vectors/erased", filesystem=store)
        left = [name for name in list_files(locate("s3://vectors")) if name.startswith(".")]
    np.testing.assert_array_equal(erased["id"], np.arange(len(X)))
    np.testing.assert_allclose(np.stack(erased["v"].to_numpy()), eraser(X), atol=1e-5)
    print(
        f"A node was killed with {done} of {N_FILES} files done. All {len(X):,} rows came out once, in order."
    )
    print(f"Hidden objects left behind: {len(left)}.")


if __name__ == "__main__":
    main()
