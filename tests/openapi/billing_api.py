"""A live API, whose document FastAPI writes: billing_api.py PORT"""

import asyncio
import sys
from collections import Counter
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

api = FastAPI(title="Billing", generate_unique_id_function=lambda route: route.name)
hits = Counter()

ANSWERS = {
    "list": ("application/json", b"[1, 2]"),
    "numbers": ("application/json", b'{\n"a": 12345678901234567890123, "b": 0.10}'),
    "broken": ("application/json", b'{"a": 1, "a"'),
    "latin": ("text/plain; charset=iso-8859-1", b"caf\xe9"),
    "unknown": ("text/plain; charset=nonsense", b"plain"),
    "image": ("image/png", b"\x89PNG"),
    "pdf": ("application/pdf", b"%PDF\xff"),
    "huge": ("text/plain", b"x" * (2**20 + 1)),
    "empty": (None, b""),
}


class Invoice(BaseModel):
    amount: float
    note: str | None = None
    parts: list["Invoice"] = []


@api.get("/invoices/{id}")
async def invoice(id: str, tag: Annotated[list[str], Query()] = (), x_team: Annotated[str, Header()] = ""):
    if id == "missing":
        raise HTTPException(404, "No such invoice")
    return {"id": id, "tags": tag, "team": x_team}


@api.post("/invoices", status_code=201)
async def create_invoice(invoice: Invoice, request: Request):
    return {"sent": (await request.body()).decode()}


@api.delete("/invoices/{id}")
async def delete_invoice(id: str):
    hits["deleted"] += 1


@api.post("/notes")
async def add_note(text: Annotated[str, Form()], tags: Annotated[list[str], Form()]):
    return {"text": text, "tags": tags}


@api.post("/receipts")
async def add_receipt(file: UploadFile, label: Annotated[str, Form()]):
    return {"name": file.filename, "hex": (await file.read()).hex(), "label": label}


@api.get("/caller")
async def caller(x_key: Annotated[str, Header()] = ""):
    return {"key": x_key, "length": len(x_key)}


@api.get("/vault")
async def vault(authorization: Annotated[str, Header()] = ""):
    raise HTTPException(403, f"{authorization[:6]} token lacks the scope")


@api.get("/answers/{kind}")
async def answer(kind: str):
    return Response(ANSWERS[kind][1], media_type=ANSWERS[kind][0])


@api.get("/moved")
async def moved(status: int):
    return RedirectResponse("/v1/flaky/redirected", status)


@api.get("/flaky/{key}")
@api.post("/flaky/{key}", name="add_flaky")
async def flaky(key: str):
    hits[key] += 1
    return Response(status_code=503 if hits[key] == 1 else 204)


@api.post("/slow")
async def add_slowly():
    await asyncio.Event().wait()


@api.get("/hits", include_in_schema=False)
async def all_hits():
    return hits


if __name__ == "__main__":
    app = FastAPI()
    app.mount("/v1", api)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
