"""Fetching over HTTP, with a bound on size."""

from collections.abc import Callable, Iterator

from agentregistry.errors import RegistryError
from agentregistry.masking import mask_urls

Progress = Callable[[int, int | None], None]
"""Told the bytes received so far, and their total if it is known."""


class CatalogError(RegistryError):
    """The catalog or one of its downloads cannot be fetched or used."""


def fetch(
    url: str, *, max_bytes: int, silence: float, progress: Progress | None = None
) -> Iterator[bytes]:
    """Yield the body in pieces. Gives up when the server is quiet for `silence` seconds."""
    import httpx
    from socksio import SOCKSError

    from agentregistry.catalog.network import SocksWatch, trusted_roots

    watch = SocksWatch(silence)

    def refusal(cause: str) -> CatalogError:
        return CatalogError(mask_urls(f"cannot fetch {url} ({cause})"))

    def stay_encrypted(request: httpx.Request) -> None:
        if url.lower().startswith("https:") and request.url.scheme != "https":
            raise refusal("it redirects to an unencrypted address")

    try:
        with (
            httpx.Client(
                timeout=silence,
                verify=trusted_roots(),
                follow_redirects=True,
                headers={"Accept-Encoding": "identity"},
                event_hooks={"request": [stay_encrypted]},
            ) as client,
            client.stream("GET", url, extensions={"trace": watch}) as response,
        ):
            if not response.is_success:
                raise refusal(f"HTTP status {response.status_code}")
            total = int(response.headers.get("Content-Length", 0)) or None
            received = 0
            for piece in response.iter_bytes():
                received += len(piece)
                if max(received, total or 0) > max_bytes:
                    raise refusal(f"it is larger than the limit of {max_bytes >> 20} MiB")
                if progress:
                    progress(received, total)
                yield piece
    except httpx.TimeoutException:
        raise refusal(f"no answer for {silence:g} s") from None
    except SOCKSError:
        problem = f"no answer for {silence:g} s" if watch.expired else "a broken answer"
        raise refusal(f"{problem} from the SOCKS proxy") from None
    # The last three come from proxy and certificate settings in the environment.
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, OSError, ImportError) as error:
        raise refusal(str(error) or type(error).__name__) from None
