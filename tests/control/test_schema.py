from django.core.management import call_command


def test_the_schema_is_valid_and_has_no_gaps(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", f"--file={tmp_path / 'schema.yaml'}")


def test_the_schema_is_served_and_describes_creating(api):
    schema = api.get("/api/schema/?format=json").json()
    create = schema["paths"]["/api/v1/sandboxes/"]["post"]
    assert {it["name"] for it in create["parameters"]} == {"Idempotency-Key", "wait", "timeout"}
    assert create["responses"].keys() == {"201", "default"}
    assert "tolerations" in schema["components"]["schemas"]["NewSandbox"]["properties"]
    assert not [path for path in schema["paths"] if not path.startswith("/api/v1/")]
