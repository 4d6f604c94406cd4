"""The variables that point the command line and the E2B SDK at a cluster."""

import shlex


def client_variables(url: str, token: str) -> dict[str, str]:
    return {
        "CUBEWEB_URL": url,
        "CUBEWEB_TOKEN": token,
        # All of these, so that the E2B SDK never falls back on E2B's own hosts.
        "E2B_API_KEY": token,
        "E2B_API_URL": f"{url}/e2b",
        "E2B_SANDBOX_URL": f"{url}/e2b/sandbox",
        "E2B_VOLUME_API_URL": f"{url}/e2b/volume",
        "E2B_DOMAIN": "cubeweb.invalid",
    }


def export_lines(variables: dict[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
