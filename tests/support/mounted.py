"""padserve inside a user's own FastAPI app, under plain uvicorn: at the root, and under a prefix."""

from fastapi import FastAPI

from padserve.server import create_app, orders

orders._LONGEST_KEY = 0  # as the measure of the fast way, it remembers no request

app = FastAPI(openapi_url=None)
app.mount("/inner", create_app())
app.mount("/", create_app())
