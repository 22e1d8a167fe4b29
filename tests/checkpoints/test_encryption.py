import copy
import os

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from recovery_checkpoints import CheckpointStoreError, RecoverySaver
from tests.checkpoints.helpers import at, chunk_count, put, script, sql, thread, values_at

aead = pytest.importorskip("cryptography.hazmat.primitives.ciphers.aead")


class Cipher:
    def __init__(self, key):
        self.aes = aead.AESGCM(key * 16)

    def encrypt(self, plaintext):
        nonce = os.urandom(12)
        return "gcm", nonce + self.aes.encrypt(nonce, plaintext, None)

    def decrypt(self, name, ciphertext):
        return self.aes.decrypt(ciphertext[:12], ciphertext[12:], None)


def with_key(saver, key):
    clone = copy.copy(saver)
    clone.serde = EncryptedSerializer(Cipher(key))
    return clone


def test_no_value_reaches_the_file_in_the_clear(saver, path):
    secret = os.urandom(2000)  # Compression cannot hide it.
    values = {"long": secret, "short": secret[:20]}
    encrypted = with_key(saver, b"a")
    put(encrypted, 0, values, metadata={"note": secret[:20]})
    encrypted.put_writes(at("t", "000000"), list(values.items()), "task")
    assert values_at(encrypted, thread()) == values
    stored = b"".join(file.read_bytes() for file in path.parent.glob("*[bl]"))
    assert b"task" in stored
    assert not any(secret[i : i + 8] in stored for i in range(0, 2000, 8))


def test_chunks_are_shared_under_one_key_and_never_between_keys(saver, path):
    values = {"x": script(50)}
    put(with_key(saver, b"a"), 0, values, "a")
    count = chunk_count(path)
    with RecoverySaver(path, serde=EncryptedSerializer(Cipher(b"a"))) as reopened:
        put(reopened, 0, values, "again")
    assert chunk_count(path) == count
    for name, writer in (("b", with_key(saver, b"b")), ("plain", saver)):
        put(writer, 0, values, name)
        assert values_at(writer, thread(name)) == values
    assert len(sql(path, "SELECT * FROM checkpoint_digest_keys")) == 2
    assert values_at(with_key(saver, b"a"), thread("plain")) == values


def test_a_missing_or_wrong_key_is_explained_and_not_needed_to_delete(saver, path):
    put(with_key(saver, b"a"), 0, {"x": script(50)})
    with pytest.raises(CheckpointStoreError, match="is encrypted"):
        saver.get_tuple(thread())
    with pytest.raises(CheckpointStoreError, match="another key"):
        with_key(saver, b"b").get_tuple(thread())
    saver.delete_thread("t")
    assert chunk_count(path) == 0
