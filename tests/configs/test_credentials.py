import json

import pytest

from wandersplat.utils.credentials import HIDDEN, redact_credentials, redact_text, register_secrets

SECRET = "x7Kq-93mZp1"


@pytest.mark.parametrize(
    "key",
    [
        *("secret_key", "aws_secret_access_key", "AWS_ACCESS_KEY_ID", "aws_session_token", "client-secret"),
        *("api_key", "apikey", "APIKey", "x-api-key", "api_keys", "openai_key", "OpenAIKey", "private_key"),
        *("accessToken", "ACCESSTOKEN", "hf_token", "HF_TOKEN", "use_auth_token", "token", "refresh.token"),
        *("Authorization", "proxy-authorization", "auth", "Cookie", "cookies", "credentials", "bearer"),
        *("password", "dbPassword", "db_passwd", "passphrase", "api_key_2", "api_key_file"),
    ],
)
def test_credential_key_is_hidden_for_any_value_at_any_depth(key):
    value = {"clients": [{"headers": {key: "word"}}]}
    assert redact_credentials(value) == {"clients": [{"headers": {key: HIDDEN}}]}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[(key, "stop-17x") for key in ("stop_token", "eos_token", "padToken", "image_key", "obs_key", "tokenizer")],
        ("max_new_tokens", 512),
        ("max_token", 1_000_000),
        ("eos_token_id", 151645),
        ("stop_tokens", ["</s>", "END"]),
        ("turn_token", "<|turn|>"),
        ("turn_token", "LEFT"),
        ("lidar_key", "observation.lidar_0"),
        ("key", "rgb"),
        ("keyframe_spacing", 3),
        ("author", "someone"),
        ("auth_type", "basic"),
        ("use_auth_token", True),
        ("secret_door_bonus", 0.5),
        ("stop_words", ["secret", "door"]),
        ("prompt", "Find the key: it is on the table. The secret: go left."),
        ("url", "https://example.invalid:8000/users/a@b?model=small&max_tokens=5"),
        ("model", "ai4ce/citywalker@1b5d169e"),
        ("login", "${oc.env:MY_LOGIN}"),
    ],
)
def test_other_setting_is_kept(key, value):
    assert redact_credentials({key: value}) == {key: value}


@pytest.mark.parametrize(
    "value",
    [
        {"robot_token": SECRET},
        {"robot_key": SECRET},
        {"key": SECRET},
        {"credentials": {"user": "me", "code": SECRET}},
        {"auth": {"_target_": "a.BasicAuth", "password": SECRET}},
        {"headers": [["X-Api-Key", SECRET]]},
        {"headers": [{"name": "Authorization", "value": SECRET}]},
        {"headers": [f"X-Api-Key: {SECRET}", f"Cookie: a=b; id={SECRET}"]},
        {"header": f"Bearer {SECRET}"},
        {"arguments": ["serve", "--api-key", SECRET, f"--token={SECRET}"]},
        {"command": f"serve --api-key {SECRET} --port 1"},
        {"options": json.dumps({"api_key": SECRET})},
        {"database": f"host=a;Password={SECRET};port=1"},
        {"urls": [f"wss://me:{SECRET}@example.invalid/a", f"https://{SECRET}@example.invalid"]},
        {"url": f"https://me:a@{SECRET}@example.invalid"},
        {"url": f"redis://:a/{SECRET}@example.invalid"},
        {"proxy": f"me:{SECRET}@example.invalid:3128"},
        {"url": f"https://example.invalid/?model=a&access_token={SECRET}"},
        {"url": f"https://example.invalid/?key={SECRET}&X-Amz-Signature={SECRET}"},
        {f"https://me:{SECRET}@example.invalid": 1},
        {"client": f"sk-{SECRET}{SECRET}"},
    ],
)
def test_credential_is_removed_in_any_form_and_redaction_is_idempotent(value):
    redacted = redact_credentials(value)
    assert SECRET not in json.dumps(redacted)
    assert redact_credentials(redacted) == redacted


def test_url_keeps_everything_but_its_credentials():
    url = f"https://me:{SECRET}@example.invalid/v1?model=a&token={SECRET}&size=2"
    assert redact_credentials(url) == f"https://me:{HIDDEN}@example.invalid/v1?model=a&token={HIDDEN}&size=2"


def test_registered_secret_is_removed_from_messages_and_values():
    register_secrets([SECRET])
    assert redact_text(f"401: {SECRET} was rejected") == f"401: {HIDDEN} was rejected"
    assert redact_credentials({"client": f"v2/{SECRET}"}) == {"client": f"v2/{HIDDEN}"}


def test_digest_of_a_file_that_is_named_like_a_credential_is_kept():
    handshake = {"policy_digests": {"source:secret_door.py": "0" * 32}, "policy_files": {"api_key.py": "1" * 32}}
    assert redact_credentials(handshake) == handshake


def test_deeply_nested_value_is_truncated():
    value = {"password": SECRET}
    for _ in range(2000):
        value = [value]
    assert SECRET not in json.dumps(redact_credentials(value))
