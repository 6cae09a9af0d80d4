"""Each SDK client, for a server on loopback. Each has a dummy credential, so none looks for one."""

import inspect

import anthropic
import openai
from google import genai
from google.oauth2.credentials import Credentials

KEY = "dummy-key-0123456789"
CLIENTS = {  # with the format that each speaks
    "openai-chat": "openai-chat",
    "openai-responses": "openai-responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "azure-chat": "openai-chat",
    "azure-deployment": "openai-chat",
    "azure-responses": "openai-responses",
    "bedrock": "anthropic",
    "bedrock-mantle": "anthropic",
    "vertex-anthropic": "anthropic",
    "vertex-gemini": "gemini",
}


def client_for(name, url, is_async=False, retries=0):
    def make(package, kind, **options):
        return getattr(package, "Async" * is_async + kind)(max_retries=retries, **options)

    if CLIENTS[name] == "gemini":
        http = {
            "base_url": url,
            "retry_options": {"attempts": retries + 1, "initial_delay": 0.01, "jitter": 0.01},
        }
        vertex = {"vertexai": True, "project": "p", "location": "us-east5", "credentials": Credentials(KEY)}
        return genai.Client(
            http_options=http, **{"api_key": KEY, "vertexai": False} if name == "gemini" else vertex
        )
    if name.startswith("azure"):
        deployment = "chat" if name == "azure-deployment" else None
        azure = {"azure_endpoint": url, "azure_deployment": deployment, "api_version": "2025-04-01-preview"}
        return make(openai, "AzureOpenAI", api_key=KEY, **azure)
    if name.startswith("bedrock"):
        kind = "AnthropicBedrock" if name == "bedrock" else "AnthropicBedrockMantle"
        return make(anthropic, kind, base_url=url, api_key=KEY, aws_region="us-east-1")
    if name == "vertex-anthropic":
        return make(
            anthropic, "AnthropicVertex", base_url=url, access_token=KEY, region="us-east5", project_id="p"
        )
    if name == "anthropic":
        return make(anthropic, "Anthropic", base_url=url, api_key=KEY)
    return make(openai, "OpenAI", base_url=url + "/v1", api_key=KEY)


async def closed(client, is_async):
    closing = client.aio.aclose() if is_async and isinstance(client, genai.Client) else client.close()
    if inspect.isawaitable(closing):
        await closing


def fields_for(format):
    return {"model": "model-1", "system": "Be brief."} | ({"max_tokens": 64} if format == "anthropic" else {})
