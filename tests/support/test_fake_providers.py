import anthropic
import openai
import pytest

from tests.support.fake_providers import TEXT, FakeProviders


@pytest.fixture
def providers(monkeypatch):
    with FakeProviders() as providers:
        for name, value in providers.environment.items():
            monkeypatch.setenv(name, value)
        yield providers


def asking(prompt):
    return [{"role": "user", "content": prompt}]


def test_chat_stream_adds_up_to_the_plain_answer(providers):
    request = {"model": "gpt-4o", "messages": asking("FAKE_TOOL")}
    with openai.OpenAI() as client:
        chat = client.chat.completions
        plain = chat.create(**request)
        assert not any(chunk.usage for chunk in chat.create(**request, stream=True))
        with chat.stream(**request, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
    assert streamed.usage == plain.usage
    assert streamed.choices[0].message.content == plain.choices[0].message.content == TEXT


def test_response_stream_adds_up_to_the_plain_answer(providers):
    request = {"model": "gpt-4o", "input": "FAKE_TOOL", "tools": [{"type": "web_search"}]}
    with openai.OpenAI() as client, client.responses.stream(**request) as stream:
        streamed, plain = stream.get_final_response(), client.responses.create(**request)
    assert streamed.usage == plain.usage
    assert streamed.output_text == plain.output_text == TEXT


def test_message_stream_adds_up_to_the_plain_answer(providers):
    request = {"model": "claude-haiku-4-5", "max_tokens": 500, "messages": asking("FAKE_TOOL")}
    request["tools"] = [{"type": "web_search_20250305", "name": "web_search"}]
    with anthropic.Anthropic() as client, client.messages.stream(**request) as stream:
        streamed, plain = stream.get_final_message(), client.messages.create(**request)
    assert streamed.usage == plain.usage
    assert streamed.content[2].text == plain.content[2].text == TEXT


@pytest.mark.parametrize(
    ("word", "error"),
    [
        ("FAKE_FAIL", openai.InternalServerError),
        ("FAKE_DROP", openai.APIConnectionError),
        ("FAKE_HANG", openai.APITimeoutError),
    ],
)
def test_a_word_chooses_a_failure(providers, word, error):
    with openai.OpenAI(max_retries=0) as client, pytest.raises(error):
        client.responses.create(model="gpt-4o", input=word, timeout=0.1 if "HANG" in word else 30)
