package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// configure takes librdkafka's keys for TLS and SASL.
func (f *franz) configure(settings map[string]string) error {
	authority, err := os.ReadFile(settings["ssl.ca.location"])
	if err != nil {
		return err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if key, given := settings["ssl.key.location"]; given {
		own, err := tls.LoadX509KeyPair(settings["ssl.certificate.location"], key)
		if err != nil {
			return err
		}
		config.Certificates = []tls.Certificate{own}
	}
	f.seeds, f.security = []string{settings["bootstrap.servers"]}, []kgo.Opt{kgo.DialTLSConfig(config)}

	user, password := settings["sasl.username"], settings["sasl.password"]
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}
	if mechanism, given := mechanisms[settings["sasl.mechanism"]]; given {
		f.security = append(f.security, kgo.SASL(mechanism))
	}
	return nil
}
