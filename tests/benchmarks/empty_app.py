"""What gunicorn and Flask cost by themselves: a view that reads the request and calls nobody."""

import flask

app = flask.Flask(__name__)


@app.post("/v1/transactions")
def submit():
    flask.request.get_data()
    return flask.Response(b'{"state":"committed"}', content_type="application/json")
