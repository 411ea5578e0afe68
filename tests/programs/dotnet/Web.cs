using System.Net;
using System.Security.Cryptography;
using System.Security.Cryptography.X509Certificates;

namespace Shop;

// An HTTPS service on loopback, which prints its port. /leak leaks 200 bytes, and /order nothing.
public static class Web
{
    record Order(int Id, string Customer, decimal[] Prices);

    public static void Serve()
    {
        var request = new CertificateRequest("CN=localhost", ECDsa.Create(ECCurve.NamedCurves.nistP256), HashAlgorithmName.SHA256);
        var certificate = request.CreateSelfSigned(DateTimeOffset.Now.AddDays(-1), DateTimeOffset.Now.AddDays(1));
        var builder = WebApplication.CreateSlimBuilder(new WebApplicationOptions { ContentRootPath = AppContext.BaseDirectory });
        builder.Logging.ClearProviders();
        builder.WebHost.UseKestrelHttpsConfiguration();
        builder.WebHost.ConfigureKestrel(kestrel => kestrel.Listen(IPAddress.Loopback, 0, listen => listen.UseHttps(certificate)));
        var app = builder.Build();
        app.MapGet("/order", () => new Order(1, "Ada", [1.5m, 20m]));
        app.MapGet("/leak", () =>
        {
            Cart.Checkout(200, "Ada");
            return new Order(1, "Ada", [1.5m, 20m]);
        });
        app.Start();
        Console.WriteLine($"ready {new Uri(app.Urls.First()).Port}");
        Truth.AnswerUntilEnd();
    }
}
