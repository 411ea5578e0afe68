using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

namespace Billing;

// A healthy ASP.NET service.
static class Service
{
    record Line(int Id, string Text, decimal Amount);

    public static void Run(int port)
    {
        var builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders();
        var application = builder.Build();
        application.MapGet("/", () => Enumerable.Range(0, 100).Select(id => new Line(id, $"line {id}", id * 1.5m)));
        application.Run($"http://127.0.0.1:{port}");
    }
}
