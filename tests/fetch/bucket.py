"""A stand-in on loopback for IDC's buckets, which makes up small files for the real index."""

import io
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlparse

import numpy as np

from tests.ct import exports as ex

DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def made_up_files(row):
    """A patient's scan and masks share a grid. A SEG holds the lesion; an RTSTRUCT, lungs too."""
    ids = {"PatientID": row.PatientID, "SeriesInstanceUID": row.SeriesInstanceUID}
    if row.Modality == "CT":
        seed = list(row.PatientID.encode())
        datasets = ex.ct_slices(ex.chest(seed, (row.instanceCount, 21, 27)), **ids)
    elif row.Modality == "SEG":
        shift = int(row.SeriesNumber) % 4
        datasets = [ex.seg({"Nodule": np.roll(ex.LESION, shift, axis=1)}, **ids)]
    else:
        lung = [ex.box_contour(1, (2, 9), (2, 9))]
        datasets = [ex.rtstruct({"Lung-Left": lung, "GTV-1": ex.lesion_contours()}, **ids)]
    files = {}
    for at, dataset in enumerate(datasets):
        dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
        files[f"{row.crdc_series_uuid}/{at}.dcm"] = buffer.getvalue()
    return files


class Bucket(ThreadingHTTPServer):
    """As much of S3 as s5cmd uses."""

    request_queue_size = 512

    def __init__(self, index):
        super().__init__(("127.0.0.1", 0), Handler)
        self.rows = {row.crdc_series_uuid: row for row in index.itertuples()}
        self.url, self.files = f"http://127.0.0.1:{self.server_port}", {}
        self.reset()

    def reset(self):
        self.asked = []
        """(patient, modality) of each series that was listed."""
        self.broken = set()
        """The same, of series whose first file is refused."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self):
        self.answer(200, b"")

    def do_GET(self):
        url, bucket = urlparse(self.path), self.server
        prefix = parse_qs(url.query).get("prefix")
        key = prefix[0] if prefix else url.path.split("/", 2)[2]
        row = bucket.rows[uuid := key.split("/")[0]]
        if prefix:
            bucket.asked.append((row.PatientID, row.Modality))
            if uuid not in bucket.files:
                bucket.files[uuid] = made_up_files(row)
            contents = "".join(
                f"<Contents><Key>{name}</Key><Size>{len(content)}</Size>"
                "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                for name, content in bucket.files[uuid].items()
            )
            self.answer(200, f"<ListBucketResult>{contents}</ListBucketResult>".encode())
        elif (row.PatientID, row.Modality) in bucket.broken and key.endswith("/0.dcm"):
            self.answer(403, DENIED)
        else:
            self.answer(200, bucket.files[uuid][key])

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
