"""The server behind the E2B SDK's `run_code`. It runs inside the guest, as `cubeweb_interpreter`."""
