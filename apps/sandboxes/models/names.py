import secrets
import string


def random_word(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def new_sandbox_id() -> str:
    return "s" + random_word(19)


def new_volume_id() -> str:
    return "v" + random_word(19)  # A disk's serial number holds 20 characters.
