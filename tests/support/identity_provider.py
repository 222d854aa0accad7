"""An OpenID Connect provider on loopback, which signs in whoever the test names."""

import json
import time
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, urlencode

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.recorder import Answer, Recorder

CLIENT_ID = "console"
_JSON = {"Content-Type": "application/json"}


class IdentityProvider(Recorder):
    def __init__(self):
        super().__init__()
        self.email, self.groups = None, []
        self._key = rsa.generate_private_key(65537, 2048)
        modulus = _base64(self._key.public_key().public_numbers().n.to_bytes(256))
        places = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
        discovery = {"issuer": self.url, "id_token_signing_alg_values_supported": ["RS256"]}
        discovery |= {name: self.url + path for name, path in places.items()}
        self.script("/.well-known/openid-configuration", Answer(200, discovery, _JSON))
        self.script("/keys", Answer(200, {"keys": [{"kty": "RSA", "kid": "1", "n": modulus, "e": "AQAB"}]}, _JSON))
        self.script("/authorize", self._authorize)
        self.script("/token", self._token)

    def _authorize(self, call):
        asked = dict(parse_qsl(call.query))
        back = urlencode({"code": "code", "state": asked["state"]})
        return Answer(302, headers={"Location": f"{asked['redirect_uri']}?{back}"})

    def _token(self, call):
        claims = {"iss": self.url, "aud": CLIENT_ID, "sub": "subject", "exp": int(time.time()) + 600}
        claims |= {"email": self.email, "email_verified": True, "groups": self.groups}
        signed = ".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
        signature = _base64(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))
        tokens = {"access_token": "unused", "token_type": "Bearer", "id_token": f"{signed}.{signature}"}
        return Answer(200, tokens | {"expires_in": 600}, _JSON)


def _base64(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()
