"""The coordinator's invitation, and the request with which a site answers it."""

import ipaddress
import re
from pathlib import Path
from typing import ClassVar, Self

from cryptography import x509
from pydantic import Field, ValidationError, field_validator

from shared_models.errors import InputError
from shared_models.storage import read_json, write_json
from shared_models.study.schema import Member
from shared_models.study.section import Section
from shared_models.trust.keys import fingerprint, masking_key_of, node_key_of

ENROLMENT_FORMAT = 1
MAX_FILE_BYTES = 1 << 16
DNS_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")


class _PassedOn(Section):
    """A small JSON file that holds nothing secret."""

    what: ClassVar[str]

    def write(self, path: Path) -> None:
        """Store it."""
        write_json(path, self.model_dump(mode="json"), version=ENROLMENT_FORMAT)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read it, or say that the file is something else."""
        wrong = InputError(path, f"it is not {cls.what}", "Ask its sender for that file again")
        if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
            raise wrong
        try:
            return cls.model_validate(read_json(path, version=ENROLMENT_FORMAT))
        except ValidationError as error:
            raise wrong from error


class Invitation(_PassedOn):
    """Where the coordinator is, and how to know it."""

    what = "an invitation from `flwr server init`"

    host: str
    port: int = Field(ge=1, le=65535)
    authority: str
    """In PEM: the certificate that signs the server's certificates and its study packages."""

    @field_validator("host")
    @classmethod
    def _is_a_host(cls, host: str) -> str:
        """A DNS name or an IP address, and so nothing that could change the meaning of a URL."""
        return host if DNS_NAME.fullmatch(host) else str(ipaddress.IPv6Address(host.split("%")[0]))

    @field_validator("authority")
    @classmethod
    def _is_one_certificate(cls, authority: str) -> str:
        if len(x509.load_pem_x509_certificates(authority.encode())) != 1:
            raise ValueError("several certificates")
        return authority

    @property
    def address(self) -> str:
        """As it stands in a URL."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def fingerprint(self) -> str:
        """The coordinator's."""
        return fingerprint(self.authority)


class JoinRequest(_PassedOn):
    """A site's name and public keys."""

    what = "a site's request from `flwr client enrol`"

    coordinator: str
    """The fingerprint of the invitation that it answers."""
    site: Member

    @field_validator("site")
    @classmethod
    def _has_keys(cls, site: Member) -> Member:
        node_key_of(site)
        masking_key_of(site)
        return site
