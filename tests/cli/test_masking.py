import pytest

from recovery.masking import mask, mask_data

# Put together here, so that secret scanners pass this file.
RANDOM = "Zx81" + "qLm0Tn47Vb" * 3


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        *(
            ("Incorrect key provided: {}.", prefix + RANDOM)
            for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_", "xoxb-", "AIza")
        ),
        ("'line\\n{}'", "sk-" + RANDOM),
        ("id {} is", "AKIA" + "A1B2C3D4" * 2),
        ("got {}", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("sent Bearer {} twice", RANDOM),
        ("Authorization: Basic {}", "dXNlcjpwYXNz"),
        ("{{'authorization': 'Bearer {}'}}", "opensesame"),
        ("postgresql://me:{}@db.invalid:5432/runs", "p@ss:word"),
        ("redis://:{}@cache.invalid", "hunter2"),
        ("https://api.invalid/v1?key={}&q=1", RANDOM),
        ("https://api.invalid/v1?a=1&access_token={}", "abcdef"),
        ("api_key={} failed", "swordfish"),
        ("Client(api_key='{}')", "two words"),
        ('{{"clientSecret": "{}"}}', "abc"),
        ('"{{\\"password\\": \\"{}\\"}}"', "abc"),
        ("export AWS_SECRET_ACCESS_KEY={}", RANDOM + "/+x"),
        ("user: me\npassword: {}\nport: 1", "swordfish"),
        ("x-api-key: {} was sent", RANDOM),
        ("token={}", RANDOM),
        ("login --password {} now", "swordfish"),
        ("a {} b", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n-----END RSA PRIVATE KEY-----"),
        ("cut: {}…", f"-----BEGIN PRIVATE KEY-----\n{RANDOM}\n{RANDOM}"),
    ],
)
def test_only_the_secret_is_masked(text, secret):
    masked = text.format("[masked]")
    assert mask(text.format(secret)) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "input_tokens=1200, max_tokens: 4096, token_count = 12345678",
        "Unexpected token: identifier",
        "Invalid password: please try again",
        "The bearer of bad news had basic training.",
        "task-management-and-risk-assessment-2024 uses sk-learn-compatible-estimators",
        "def login(password: str, api_key=None): client(api_key=api_key)",
        "api_key = os.environ['KEY']; password = read_password(); token = tokens[0]",
        "if password == expected: key=lambda row: row.id",
        "https://example.invalid:8080/users/@me?key=name",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, 123e4567-e89b-12d3-a456-426614174000",
        "next_page_token=CiAKGjBpNDd2Nmp2",
        "Set OPENAI_API_KEY and try again.",
    ],
)
def test_ordinary_text_stays(text):
    assert mask(text) == text


def test_data_is_masked_by_name_and_not_changed():
    ordinary = {
        "input_tokens": 12,
        "token": "plus",
        "key": "invoice-2024-001",
        "authorization": "approved by Finance",
        "has_password": True,
        "properties": {"password": {"type": "string"}},
    }
    data = {"apiKey": "abc", "db": [{"Password": 1234}], "credentials": {"a": RANDOM}, **ordinary}
    assert mask_data(data) == {
        "apiKey": "[masked]",
        "db": [{"Password": "[masked]"}],
        "credentials": {"a": "[masked]"},
        **ordinary,
    }
    assert data["apiKey"] == "abc"
    assert mask_data({f"sk-{RANDOM}": [f"token={RANDOM}"]}) == {"[masked]": ["token=[masked]"]}


def test_values_of_secret_environment_variables(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "correct horse battery")
    monkeypatch.setenv("ACME_TOKEN", "a1b2c3d4e5")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("ACME_REGION", "eu-west-1a")
    text = "correct horse battery, a1b2c3d4e5, postgres, eu-west-1a"
    assert mask(text) == "[masked], [masked], postgres, eu-west-1a"
    assert mask_data([text]) == [mask(text)]
