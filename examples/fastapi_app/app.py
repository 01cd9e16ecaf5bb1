"""A chat with a free tier, a 402 and an upgrade. See the README beside it."""

from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from openai import AsyncOpenAI

from runtab_client import AsyncRuntab, RuntabError
from runtab_client.fastapi import pass_on_refusals

runtab, openai = AsyncRuntab(), AsyncOpenAI()

# Demo only: anyone can send this header. Take the user from your own sign-in.
User = Annotated[str, Header(alias="X-User", min_length=1, max_length=200)]


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with runtab, openai:
        yield


app = FastAPI(lifespan=lifespan)
pass_on_refusals(app)


@app.post("/chat")
async def chat(user: User, prompt: Annotated[str, Body(embed=True)]):
    answer = await runtab.wrap(openai, user).responses.create(model="gpt-5-mini", input=prompt)
    return {"text": answer.output_text}


@app.get("/balance")
async def balance(user: User):
    return await runtab.balance(user)


@app.post("/upgrade")
async def upgrade(user: User, request: Request):
    try:
        page = await runtab.checkout(user, plan="pro", successUrl=str(request.url_for("thanks")))
    except RuntabError as error:
        if error.code != "stripe_not_set_up":
            raise
        # Demo only: this gives the plan away, and needs an admin key.
        await runtab.put_user(user, plan="pro")
        return {"plan": "pro"}
    return {"url": page["url"]}


@app.get("/thanks")
async def thanks():
    return "Thank you. Your plan changes as soon as the payment is confirmed."
