"""The variables that point clients at a cluster, and those that every sandbox gets."""

import hashlib
import shlex

# Older E2B SDKs refuse a key unless it is `e2b_` and hex digits, so each token has that spelling too.
TOKEN_PREFIX, SDK_TOKEN_PREFIX = "cw_", "e2b_"
# For a guest with network rules. Python's clients and Node.js would not read the system's certificates.
CERTIFICATE_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
TRUST_VARIABLES = dict.fromkeys(
    ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"), CERTIFICATE_BUNDLE
)


def _respelt(token: str, old: str, new: str) -> str:
    return new + token.removeprefix(old) if token.startswith(old) else token


def sdk_spelling(token: str) -> str:
    return _respelt(token, TOKEN_PREFIX, SDK_TOKEN_PREFIX)


def own_spelling(token: str) -> str:
    return _respelt(token, SDK_TOKEN_PREFIX, TOKEN_PREFIX)


def login_code(digest: str) -> str:
    """What a user copies from the terminal to the browser, to show that they have both."""
    code = hashlib.sha256(digest.encode()).hexdigest()[:8].upper()
    return f"{code[:4]}-{code[4:]}"


def client_variables(url: str, token: str) -> dict[str, str]:
    return {
        "CUBEWEB_URL": url,
        "CUBEWEB_TOKEN": token,
        "E2B_API_KEY": sdk_spelling(token),
        "E2B_ACCESS_TOKEN": sdk_spelling(token),
        # All of these, so that the E2B SDK never falls back on E2B's own hosts.
        "E2B_API_URL": f"{url}/e2b",
        "E2B_SANDBOX_URL": f"{url}/e2b/sandbox",
        "E2B_VOLUME_API_URL": f"{url}/e2b/volume",
        "E2B_DOMAIN": "cubeweb.invalid",
    }


def export_lines(variables: dict[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def host_name(sandbox_name: str) -> str:
    return sandbox_name[:63].rstrip(".-")


def template_variables(template: str) -> dict[str, str]:
    return {"E2B_SANDBOX": "true", "E2B_TEMPLATE_ID": template}


def supplied_variables(sandbox_id: str, name: str, template: str) -> dict[str, str]:
    """Programs that were written for Kubernetes or for E2B look for these."""
    return template_variables(template) | {"HOSTNAME": host_name(name), "E2B_SANDBOX_ID": sandbox_id}
